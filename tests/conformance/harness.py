"""Runs connectors through the `oplog` command, and compares the tables with what the rules ask for."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.cli import oplog, write_connector

IN_ICEBERG = {
    "BOOLEAN": "boolean",
    "SMALLINT": "int",
    "INTEGER": "int",
    "BIGINT": "long",
    "FLOAT": "float",
    "DOUBLE": "double",
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    "TIMESTAMPTZ": "timestamptz",
    "VARCHAR": "string",
    "JSON": "string",
    "BLOB": "binary",
}


@dataclass
class Sync:
    """One run: what schema() returns, and the body of update(). `fails` holds words that a failing run must print."""

    tables: list
    body: str
    fails: tuple = ()
    flags: tuple = ()


@dataclass
class Table:
    """Columns by DuckDB type, system columns left out. Each row ends with `_fivetran_deleted`."""

    columns: dict
    rows: list
    key: tuple = ("id",)


@dataclass
class Case:
    name: str
    syncs: list
    tables: dict
    state: dict | None = None
    files: dict = field(default_factory=dict)


def read_duckdb(path):
    """{"schema.table": (column types, key, rows as dicts)}, without schemas whose name starts with an underscore."""
    import duckdb

    found = {}
    with duckdb.connect(str(path), read_only=True) as db:
        for schema, name in db.sql(
            "select schema_name, table_name from duckdb_tables() where schema_name[1] != '_'"
        ).fetchall():
            table = db.sql(
                "from " + ".".join('"' + part.replace('"', '""') + '"' for part in (Path(path).stem, schema, name))
            )
            types = {
                column: str(kind).replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ")
                for column, kind in zip(table.columns, table.types, strict=True)
            }
            rows = table.to_arrow_table().to_pylist()
            key = db.execute(
                "select constraint_column_names from duckdb_constraints() where constraint_type = 'PRIMARY KEY' "
                "and schema_name = ? and table_name = ?",
                [schema, name],
            ).fetchall()
            found[f"{schema}.{name}"] = (types, set(key[0][0] if key else ()), rows)
    return found


def read_catalog(catalog):
    found = {}
    for namespace in catalog.list_namespaces():
        for identifier in catalog.list_tables(namespace):
            table = catalog.load_table(identifier)
            types = {column.name: str(column.field_type).replace(" ", "") for column in table.schema().fields}
            found[".".join(identifier)] = (
                types,
                table.schema().identifier_field_names(),
                table.scan().to_arrow().to_pylist(),
            )
    return found


def local_catalog(folder):
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("oplog", uri=f"sqlite:///{folder}/catalog.db", warehouse=Path(folder).as_uri())


def differences(wanted, found, iceberg=False):
    if set(wanted) != set(found):
        yield f"tables are {sorted(found)}, not {sorted(wanted)}"
        return
    for name, table in wanted.items():
        types, key, rows = found[name]
        wanted_types = {**table.columns, "_fivetran_synced": "TIMESTAMPTZ", "_fivetran_deleted": "BOOLEAN"}
        if "_fivetran_id" in table.key:
            wanted_types["_fivetran_id"] = "VARCHAR"
        wanted_key = set(table.key)
        if iceberg:
            wanted_types = {column: IN_ICEBERG.get(kind, kind.lower()) for column, kind in wanted_types.items()}
            wanted_key = (
                set() if any(wanted_types[column] in ("float", "double") for column in wanted_key) else wanted_key
            )
        if types != wanted_types:
            yield f"{name}: columns are {types}, not {wanted_types}"
            continue
        if key != wanted_key:
            yield f"{name}: key is {sorted(key)}, not {sorted(wanted_key)}"
        kinds = [*table.columns.values(), "BOOLEAN"]
        have = Counter(
            tuple(
                json.dumps(json.loads(row[column]), sort_keys=True) if kind == "JSON" and row[column] else row[column]
                for column, kind in zip([*table.columns, "_fivetran_deleted"], kinds, strict=True)
            )
            for row in rows
        )
        want = Counter(
            tuple(
                json.dumps(value, sort_keys=True) if kind == "JSON" and value is not None else value
                for value, kind in zip(row, kinds, strict=True)
            )
            for row in table.rows
        )
        if have != want:
            yield f"{name}: lacks {list(want - have)[:3]}, has instead {list(have - want)[:3]}"


def check(case, project, iceberg=False, command=None, env=None):
    """What is wrong after running `case` in the empty folder `project`."""
    project = Path(project)
    for name, text in {"configuration.json": "{}", **case.files}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text, encoding="utf-8")
    for number, sync in enumerate(case.syncs, 1):
        write_connector(project, sync.body, sync.tables)
        arguments = command or (["run", "--to", "iceberg:files/lake"] if iceberg else ["debug"])
        output = oplog(project, *arguments, *sync.flags, status=int(bool(sync.fails)), env=env)
        words = ("SYNC FAILED", *sync.fails) if sync.fails else ("SYNC SUCCEEDED",)
        if not all(word in output for word in words):
            return [f"sync {number}: wanted the words {words}; it printed: {output[-700:]}"]
    found = (
        read_catalog(local_catalog(project / "files/lake")) if iceberg else read_duckdb(project / "files/warehouse.db")
    )
    problems = list(differences(case.tables, found, iceberg))
    if case.state is not None and (state := json.loads((project / "files/state.json").read_bytes())) != case.state:
        problems.append(f"state is {state}, not {case.state}")
    return problems
