"""Refuses what PostgreSQL would cut short, or would refuse without saying where. The server checks the rest."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.errors import Unloadable
from oplog.model import TableName
from oplog.words import shortened
from writers.postgres.address import NAME_BYTES_MAX
from writers.protocol import Shape, TableChange

OWN_PREFIX = "_oplog_"
COLUMNS_MAX = 1600
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
# NUL as JSON escapes it. Pairs of backslashes before it are escaped backslashes, and do not affect it.
_ESCAPED_NUL = r"(^|[^\\])(\\\\)*\\u0000"


def fault_in_table_name(table: TableName) -> str | None:
    if table.name.startswith(OWN_PREFIX):
        return f"names that begin with {OWN_PREFIX} are for oplog's own tables"
    if table.schema.startswith("pg_") or table.schema == "information_schema":
        return "that schema's name is reserved for the server's own"
    return _fault_in_name(table.schema) or _fault_in_name(table.name)


def check_table_name(table: TableName) -> None:
    if fault := fault_in_table_name(table):
        raise Unloadable(f"PostgreSQL cannot have the table {str(table)!r}: {fault}. Rename it in the connector.")


def check(change: TableChange) -> None:
    _check_names(change)
    for batch in change.rows:
        _check_values(change.table, change.shape, batch)


def _check_names(change: TableChange) -> None:
    table, columns = change.table, change.shape.columns
    check_table_name(table)
    if len(columns) > COLUMNS_MAX:
        raise Unloadable(
            f"table {table} would have {len(columns):,} columns, and PostgreSQL allows {COLUMNS_MAX:,}. "
            "Split the table, or send some of its columns as one JSON value."
        )
    for name in columns:
        if fault := "every table has a system column of that name" if name in _SYSTEM_COLUMNS else _fault_in_name(name):
            raise Unloadable(
                f"PostgreSQL cannot have the column {name!r} in table {table}: {fault}. Rename it in the connector."
            )


def _check_values(table: TableName, shape: Shape, batch: pa.RecordBatch) -> None:
    """The server would store NUL inside JSON, and then fail every query that looks into that value."""
    for name, kind in shape.columns.items():
        if kind not in (model.STRING, model.JSON):
            continue
        values, pattern = batch[name], _ESCAPED_NUL if kind == model.JSON else r"\x00"
        # One search through all the bytes nearly always settles it.
        if (b"\\u0000" if kind == model.JSON else b"\0") not in _all_bytes(values):
            continue
        if offending := batch.filter(pc.match_substring_regex(values, pattern))[:1].to_pylist():
            key = {column: offending[0][column] for column in shape.key}
            raise Unloadable(
                f"PostgreSQL cannot hold the NUL character, which column {name!r} of table {table} has in the row "
                f"{shortened(json.dumps(key, default=str))}. Remove it in the connector, or declare the column BINARY."
            )


def without_nul(keys: pa.RecordBatch) -> pa.RecordBatch:
    """Leaves out the keys that contain NUL. No stored row can have one, so an update or delete of it just misses."""
    for field in keys.schema:
        if field.type == pa.string():
            keys = keys.filter(pc.invert(pc.match_substring(keys[field.name], "\0")))
    return keys


def _all_bytes(text: pa.Array) -> bytes:
    _, offsets, data = text.buffers()
    ends = memoryview(offsets)[4 * text.offset :][: 4 * (len(text) + 1)].cast("i")
    return bytes(memoryview(data or b"")[ends[0] : ends[-1]])


def _fault_in_name(name: str) -> str | None:
    if "\0" in name:
        return "a name cannot have the NUL character"
    if (size_bytes := len(name.encode())) > NAME_BYTES_MAX:
        return f"a name may have {NAME_BYTES_MAX} bytes, and this has {size_bytes}"
    return None
