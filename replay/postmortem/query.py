"""SQL over the tables at a checkpoint, and over the log's operations."""

import re
from contextlib import closing

import duckdb
import pyarrow as pa

from oplog.errors import OplogError
from oplog.log.reader import Log
from oplog.model import DEFAULT_SCHEMA
from oplog.words import listed
from replay.choices import logged_naming
from replay.load.loader import LoadOptions
from replay.load.scratch import ScratchTables
from replay.postmortem.operations import SCHEMA, operation_batches
from replay.postmortem.query_guard import check_query, protected_paths
from state.project import Project
from state.scratch import scratch_folder
from writers import sql
from writers.spool import Spool

# Field metadata, since Arrow holds JSON as plain text.
JSON_COLUMN = {b"type": b"JSON"}


def run_query(log: Log, query: str, checkpoint: int, project: Project) -> pa.Table:
    """Runs on a temporary copy of the tables, and may write to no file of the log's or of the project's syncs."""
    if not query.strip(" \n;"):
        raise OplogError("the query is empty. Try: oplog sql 'show all tables'")
    check_query(query, protected_paths(log, project))
    with (
        scratch_folder() as scratch,
        closing(ScratchTables(log, scratch)) as rebuilt,
        closing(sql.connect(scratch)) as connection,
    ):
        if not _reads_only_operations(connection, query):
            rebuilt.fold(checkpoint, LoadOptions(logged_naming(log, checkpoint)))
        tables = rebuilt.writer.contents().tables
        rebuilt.writer.close()
        connection.execute(f"""
            set timezone = 'UTC'; attach {sql.literal(str(rebuilt.path))} as warehouse; use warehouse;
            drop schema if exists _oplog cascade; create schema if not exists oplog;
            create schema if not exists {DEFAULT_SCHEMA}; use warehouse.{DEFAULT_SCHEMA}
        """)
        if re.search(r"\bops\b|\btables\b", query, re.IGNORECASE):
            operations = Spool(SCHEMA, scratch, operation_batches(log))
            columns = ", ".join(
                f'c{n}{"::json" if name == "data" else ""} as "{name}"' for n, name in enumerate(SCHEMA.names)
            )
            with sql.registered(connection, operations=operations.scannable()):
                connection.execute(f"create table oplog.ops as select {columns} from operations order by c0, c2")
        try:
            return _as_arrow(connection.sql(query))
        except duckdb.CatalogException as error:
            raise OplogError(f"{error}\nThe tables are: {listed([*tables, 'oplog.ops'])}.") from None
        except duckdb.Error as error:
            raise OplogError(str(error)) from None


def _reads_only_operations(connection: sql.Connection, query: str) -> bool:
    """Then the tables need not be rebuilt, which may be slow, or be the very thing that fails."""
    [(parsed,)] = connection.sql(f"select json_serialize_sql({sql.literal(query)})").fetchall()
    names = set(re.findall(r'"table_name":"([^"]*)"', parsed.lower()))
    return names == {"ops"} and '"schema_name":"oplog"' in parsed.lower() and "table_function" not in parsed.lower()


def _as_arrow(result: duckdb.DuckDBPyRelation | None) -> pa.Table:
    if result is None:  # A statement that returns no rows.
        return pa.table({})
    is_json = [str(column_type) == "JSON" for column_type in result.types]
    table = pa.table(result)
    fields = [
        field.with_metadata(JSON_COLUMN) if own else field for field, own in zip(table.schema, is_json, strict=True)
    ]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
