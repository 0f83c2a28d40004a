"""One table of eight columns. Configuration: {"kind": KIND, "rows": "1000000"}.

load      typed upserts, a checkpoint every 10,000 rows
inferred  the same rows with no declared types
bulk      as load, with one checkpoint at the end
chatty    as load, with a checkpoint after every row
repeats   as load, but each key is upserted twice with different values, and some updates match no row
changes   after a load of `table_rows`: scattered upserts, updates and deletes (6:3:1), a checkpoint every 1,000
"""

from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Operations as op

COLUMNS = {
    "id": "LONG",
    "name": "STRING",
    "email": "STRING",
    "amount": "DOUBLE",
    "active": "BOOLEAN",
    "qty": "INT",
    "updated_at": "UTC_DATETIME",
    "meta": "JSON",
}
ROWS_PER_CHECKPOINT = {
    "load": 10_000,
    "inferred": 10_000,
    "bulk": 2**62,
    "chatty": 1,
    "changes": 1_000,
    "repeats": 10_000,
}


def row(i):
    return {
        "id": i,
        "name": f"user {i}",
        "email": f"u{i}@example.com",
        "amount": i * 0.25,
        "active": i % 3 == 0,
        "qty": i % 1000,
        "updated_at": f"2026-01-02T03:{i % 50 + 10}:{i % 47 + 10}Z",
        "meta": {"k": i % 7, "t": ["a", "b"]},
    }


def schema(configuration):
    return [
        {"table": "users", "primary_key": ["id"], "columns": {} if configuration["kind"] == "inferred" else COLUMNS}
    ]


def upsert_range(first, last):
    for i in range(first, last):
        op.upsert("users", row(i))


def repeat_range(first, last):
    for i in range(first, last):
        op.upsert("users", {**row(i), "id": i // 2})
        if i % 100 == 0:
            op.update("users", {"id": -1 - i, "qty": 0})


def change_range(first, last, table_rows):
    for i in range(first, last):
        key = i * 2654435761 % table_rows
        if i % 10 < 6:
            op.upsert("users", {**row(key), "qty": -1})
        elif i % 10 < 9:
            op.update("users", {"id": key, "qty": -2})
        else:
            op.delete("users", {"id": key})


def update(configuration, state):
    kind, rows = configuration["kind"], int(configuration["rows"])
    for first in range(0, rows, ROWS_PER_CHECKPOINT[kind]):
        last = min(rows, first + ROWS_PER_CHECKPOINT[kind])
        if kind == "changes":
            change_range(first, last, int(configuration["table_rows"]))
        elif kind == "repeats":
            repeat_range(first, last)
        else:
            upsert_range(first, last)
        op.checkpoint({kind: last})


connector = Connector(update=update, schema=schema)
