"""Shapes that real connectors have. Configuration: {"kind": KIND, "rows": "1000000"}.

wide          200 columns
tables        100 tables, interleaved
ragged        rows whose columns and NULLs vary from one to the next
sparse        as ragged, but each row gives 20 of 200 columns
keyless       a table with no key
text          text keys in random order
threads       eight emitting threads
file          one upload of `rows` megabytes
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor

from fivetran_connector_sdk import Connector, FileUpload
from fivetran_connector_sdk import Operations as op

from benchmarks.workloads import users

WIDE = [f"field_{n}" for n in range(199)]
TABLES = [f"users_{n}" for n in range(100)]
OPTIONAL_COLUMNS = {"ragged": (7, 14), "sparse": (19, 199)}
ROWS_PER_CHECKPOINT = {"wide": 400, "sparse": 4_000, "file": 2**62}


def row(i, key):
    return users.row(i) | {"id": key}


def text_key(i):
    return f"k{i * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"


def wide(i):
    op.upsert("users", dict(zip(WIDE, [i, f"text {i}", i * 0.25, i % 2 == 0] * 50, strict=False), id=i))


def varying(given, optional):
    """Each row gives so many of the optional columns, and about one in five of those as None."""
    patterns = [
        [(f"field_{n}", n % 3, rng.random() < 0.2) for n in rng.sample(range(optional), given)]
        for rng in map(random.Random, range(997))
    ]

    def emit(i):
        values = i, f"text {i}", i * 0.25
        row = {name: None if is_null else values[kind] for name, kind, is_null in patterns[i % 997]}
        op.upsert("users", row | {"id": i})

    return emit


class RandomBytes:
    def __init__(self, megabytes):
        self._left, self._megabyte = megabytes, os.urandom(1 << 20)

    def read(self, size):
        self._left -= 1
        return self._megabyte if self._left >= 0 else b""


def schema(configuration):
    kind = configuration["kind"]
    columns = (
        {} if kind in ("wide", *OPTIONAL_COLUMNS) else users.COLUMNS | ({"id": "STRING"} if "text" in kind else {})
    )
    key = [] if kind == "keyless" else ["id"]
    return [{"table": t, "primary_key": key, "columns": columns} for t in (TABLES if kind == "tables" else ["users"])]


def update(configuration, state):
    kind, rows = configuration["kind"], int(configuration["rows"])
    if kind == "file":
        op.upsert("users", {"id": 0}, file=FileUpload("big.bin", RandomBytes(rows), rows << 20))
        return
    emit = {
        "wide": wide,
        "tables": lambda i: op.upsert(TABLES[i % 100], row(i, i)),
        "text": lambda i: op.upsert("users", row(i, text_key(i))),
    }.get(kind, lambda i: op.upsert("users", row(i, i)))
    if kind in OPTIONAL_COLUMNS:
        emit = varying(*OPTIONAL_COLUMNS[kind])

    def page(first):
        for i in range(first, min(rows, first + step)):
            emit(i)
        op.checkpoint({kind: first})

    step = ROWS_PER_CHECKPOINT.get(kind, 10_000)
    with ThreadPoolExecutor(8) as pool:
        list((pool.map if kind == "threads" else map)(page, range(0, rows, step)))


connector = Connector(update=update, schema=schema)
