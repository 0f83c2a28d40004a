"""Random runs of a source, from a seed."""

import itertools
import random
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from oplog.sink.declarations import declare

FAMILIES = [
    [0, 1, -7, "12", 2**31, "-40"],
    [3, 2**53 + 1, 2**63 - 1, 2**64 + 1],
    [0.5, 42.0, "9.90", 1e-7, 1e22, 7, float("nan"), float("inf"), Decimal("1.25")],
    [True, False, "true"],
    ["x", "", "007", "naïve ☃", 'it\'s "quoted"', "nul\0", "2026-02-30"],
    ["2026-01-02", date(1999, 12, 31), "2024-02-29"],
    ["2026-01-02T03:04:05", "2026-01-02 03:04:05.120", datetime(2020, 5, 6, 7, 8, 9), "2026-01-02"],
    ["2026-01-02T03:04:05Z", "2026-01-02T03:04:05.5+05:30"],
    [{"b": 1, "a": [None, "é"]}, [], [1.5, {"k": True}]],
    [b"", b"\x00\xff"],
]
MONEY = {"type": "DECIMAL", "precision": 5, "scale": 2}
DECLARABLE = [
    ("BOOLEAN", [True, 0, "1"]),
    ("SHORT", [1, "-5", 15.0, 40_000]),
    ("INT", [2, "33", -(2**31)]),
    ("LONG", [4, 2**40, 2**60]),
    ("FLOAT", [0.1, 3, "2.5", float("nan")]),
    ("DOUBLE", [0.1, 1e100, "1e-4"]),
    (MONEY, ["1.25", 7, "0.125", "-12345.6", "2.500"]),
    ("NAIVE_DATE", ["2026-01-02", date(2024, 2, 29)]),
    ("NAIVE_DATETIME", ["2026-01-02 03:04:05", datetime(2020, 1, 1, 0, 0, 0, 5)]),
    ("UTC_DATETIME", ["2026-01-02T03:04:05.250+01:00", datetime(2020, 1, 1)]),
    ("STRING", ["a", 12, "1.10"]),
    ("XML", ["<a/>"]),
    ("JSON", [{"z": 1, "a": 2}, "text", 5]),
    ("BINARY", [b"raw"]),
]
ODD_KEYS = ["2", 2**40, "k", 1.5, "1.10", 2.0, 3.0]
COLUMNS = ["a", "b", "c", "extra_field"]


@dataclass
class Run:
    """Also the source that makes these calls."""

    tables: list
    calls: list
    fails: bool = False

    def schema(self, configuration):
        return declare(self.tables)

    def update(self, configuration, state, sink):
        for operation, *arguments in self.calls:
            if operation == "truncate":
                sink.truncate(arguments[0], deferred=arguments[1])
            else:
                getattr(sink, operation)(*arguments)
        if self.fails:
            raise RuntimeError("the source is down")


def story(seed, runs=3, calls=40, breaks_rules=True, checkpoints=0.15, has_nul=True):
    rng = random.Random(seed)
    marks = itertools.count(1)
    keys = {"t": ["id"], "user_data": ["id", "part"], "loose": []}
    families = {(table, column): rng.choice(FAMILIES) for table in keys for column in COLUMNS}
    types = {table: {c: rng.choice(DECLARABLE) for c in COLUMNS[:3] if rng.random() < 0.4} for table in keys}

    def row(table, declared):
        values = {"id": rng.choice(ODD_KEYS) if rng.random() < 0.02 else rng.randrange(6), "part": rng.choice("pq")}
        for column in rng.sample(COLUMNS, rng.randint(0, 1 if table == "loose" else 4)):
            pool = declared[column][1] if column in declared else families[table, column]
            pool = rng.choice(FAMILIES) if column not in declared and rng.random() < 0.04 else pool
            name = "extraField" if column == "extra_field" and rng.random() < 0.3 else column
            values[name] = None if rng.random() < 0.15 else rng.choice(pool)
            if not has_nul and values[name] == "nul\0":
                values[name] = "no nul"
        if breaks_rules and rng.random() < 0.004:
            values |= rng.choice([{"id": None}, {"extraField": 1, "extra_field": 2}])
        return values

    def call(declared):
        table, dice = rng.choice(["t", "t", "user_data", "loose"]), rng.random()
        if dice < checkpoints:
            return "checkpoint", {"n": next(marks)}
        if dice < checkpoints + 0.05:
            return "truncate", table, rng.random() < 0.5
        spelling = "userData" if table == "user_data" and rng.random() < 0.2 else table
        operation = rng.choices(["upsert", "update", "delete"], [6, 3, 1])[0]
        return operation, spelling, row(table, declared.get(spelling, {}))

    made = []
    for number in range(runs):
        for table in keys if number else ():
            if rng.random() < 0.3:
                types[table][rng.choice(COLUMNS[:3])] = rng.choice(DECLARABLE)
            if breaks_rules and table != "loose" and rng.random() < 0.15:
                keys[table] = rng.choice([["id"], ["id", "part"], ["part", "id"]])
        declared = {
            table: types[table] for table in keys if rng.random() < (0.9 if number else 1 if keys[table] else 0.5)
        }
        tables = [
            {"table": table, "primary_key": keys[table], "columns": {name: kind for name, (kind, _) in columns.items()}}
            for table, columns in declared.items()
        ]
        made.append(Run(tables, [call(declared) for _ in range(rng.randint(calls // 4, calls))], rng.random() < 0.25))
    return made
