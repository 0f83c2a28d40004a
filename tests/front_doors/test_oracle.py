"""Awkward values raise the same exception type, or give the same tables, through our front door and the SDK's."""
# ruff: noqa: E501

import enum
import importlib
import os
import random
import uuid
from collections import OrderedDict
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from oplog.run.console import Console
from oplog.sdk import connector, operations
from oplog.sdk.official.command import supply_core
from oplog.sdk.official.core import OfficialSource
from oplog.sink import layout
from tests.support.destinations import comparable
from tests.support.engine import sync, warehouse


class Colour(str, enum.Enum):
    RED = "red"


class Size(enum.IntEnum):
    LARGE = 3


EAST = timezone(timedelta(hours=5, minutes=30))
CIRCULAR = []
CIRCULAR.append(CIRCULAR)
TYPES = [None, "BOOLEAN", "SHORT", "INT", "LONG", "FLOAT", "DOUBLE", {"type": "DECIMAL", "precision": 6, "scale": 2},
         "NAIVE_DATE", "NAIVE_DATETIME", "UTC_DATETIME", "STRING", "XML", "JSON", "BINARY"]  # fmt: skip
VALUES = [
    None, True, 0, -1, 40_000, 2**31, -(2**31), 2**63 - 1, 2**63, 10**400, 1.0, -0.0, 1.5, 1e39, 1e22, float("nan"), float("inf"),
    "", " ", "0", "1", "true", " 12 ", "1_000", "١٢", "+5", "007", "1.50", "-0.00", "1e3", "nan", "inf", "abc", "a\0b", "\ud800", "😀",
    b"", b"12", b"\xff", bytearray(b"3"), memoryview(b"4"), Decimal("1.50"), Decimal("NaN"), Colour.RED, Size.LARGE,
    uuid.UUID(int=1), (1, 2), (), {1}, 1j, object, time(1, 2), timedelta(1),
    date(2024, 2, 29), date(1, 1, 1), datetime(2026, 1, 2, 3, 4, 5, 6000), datetime(2026, 1, 2, 3, 4, 5, 6, EAST),
    datetime(1, 1, 1, tzinfo=EAST), "2026-01-02", "2026-1-2", "2024-02-29", "2026-02-29", "0999-01-02", " 2026-01-02",
    "2026-01-02T03:04:05", "2026-01-02t03:04:05", "2026-01-02 3:4:5", "2026-01-02T03:04", "2026-01-02T03:04:60",
    "2026-01-02T03:04:05.1", "2026-01-02T03:04:05.1234567", "2026-01-02T03:04:05Z", "2026-01-02T03:04:05z",
    " 2026-01-02 03:04:05.120+0530 ", "2026-01-02T03:04:05.120-0530", "2026-01-02T03:04:05+05", "2026-01-02T03:04:05+05:30:15",
    "2026-01-02T03:04:05 +00:00", "9999-12-31T23:59:59-01:00", "2026-01-02T24:00:00Z",
    [], {}, [1, (2, 3)], {"b": 1, "a": {"d": 1e22, "c": None}}, {1: 2, None: 3, 1.5: 4, False: 5}, {(1,): 2}, [float("nan"), float("-inf")],
    ["\ud800"], [2**70], [date(2026, 1, 2)], [Decimal(1)], [b"x"], [{1}], [Colour.RED, Size.LARGE], [uuid.UUID(int=1)],
    [np.float64(1.5)], [np.int64(1)], OrderedDict(z=1, a=2), CIRCULAR,
    np.int64(7), np.uint8(8), np.float64(2.5), np.float32(0.1), np.float32(2), np.float64("nan"), np.bool_(True), np.str_("1"),
    np.bytes_(b"5"), np.datetime64("2026-01-02"), np.array([1, 2]),
    pd.NA, pd.NaT, pd.Timestamp("2026-01-02T03:04:05.123456789"), pd.Timestamp("2026-01-02T03:04:05", tz=EAST),
]  # fmt: skip
NAMES = [b"as_bytes", b"\xff", 5, None, Colour.RED, "\ud800", np.str_("numpy")]


def differs_on_purpose(kind, value):
    """The SDK sends an undeclared integer past 64 bits as a float, and takes any text for a decimal."""
    if isinstance(kind, dict):
        return isinstance(value, str | Size) and not is_a_number(value) and value != "\ud800"
    return kind is None and type(value) is int and value >= 2**63


def is_a_number(text):
    try:
        return Decimal(str(text)).is_finite()
    except ArithmeticError:
        return False


def through_both_doors(tables, calls, folder):
    supply_core()
    theirs = {
        n: importlib.import_module(f"fivetran_connector_sdk_cli.{n}")
        for n in ("connector", "operations", "core_adapter")
    }
    outcomes = []
    for door in ("ours", "theirs"):
        raised, op = [], operations.Operations if door == "ours" else theirs["operations"].Operations

        def update(configuration, state, op=op, raised=raised):
            for operation, table, row in calls:
                try:
                    raised.append(getattr(op, operation)(table, row))
                except Exception as error:
                    raised.append(type(error))

        if door == "ours":
            source = connector.ConnectorSource(connector.Connector(update, lambda _: tables), folder, Console())
        else:
            source = OfficialSource(
                theirs["core_adapter"].ConnectorSource(theirs["connector"].Connector(update, lambda _: tables))
            )
        (folder / door).mkdir()
        result = sync(source, folder / door)
        assert result.succeeded, result.traceback or result.error
        outcomes.append((raised, comparable(warehouse(folder / door))))
    (our_errors, our_tables), (their_errors, their_tables) = outcomes
    assert [(call, a, b) for call, a, b in zip(calls, our_errors, their_errors, strict=True) if a != b] == []
    assert our_tables == their_tables
    return our_errors


@pytest.fixture(autouse=True)
def sdk_logging(official):
    supply_core()
    logging = importlib.import_module("fivetran_connector_sdk_common.logger").Logging
    logging.LOG_LEVEL = logging.Level.CRITICAL


@pytest.mark.parametrize("rows_before_compiling", [1, 10_000], ids=["compiled", "exact"])
def test_every_value_under_every_type(rows_before_compiling, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_ROWS_BEFORE_COMPILING", rows_before_compiling)
    tables = [{"table": f"t_{n}", "columns": {"v": kind} if kind else {}} for n, kind in enumerate(TYPES)]
    calls = [
        ("upsert", f"t_{n}", {"case": case, "v": value})
        for n, kind in enumerate(TYPES)
        for case, value in enumerate(VALUES)
        if not differs_on_purpose(kind, value)
    ]
    calls += [("upsert", "names", {name: 1}) for name in NAMES]
    calls += [
        ("upsert", table, row) for table in ("t_0", "", " ", None, 5, []) for row in (None, [1], "text", {"case": -1})
    ]
    assert {None, TypeError, ValueError, AttributeError, OverflowError} < set(
        through_both_doors(tables, calls, tmp_path)
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPLOG_TEST_SEEDS", 6))))
def test_random_rows(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(layout, "_ROWS_BEFORE_COMPILING", rng.choice([1, 60]))
    kinds = {f"c_{n}": rng.choice([None, *TYPES] + [None] * 10) for n in range(40)}
    pools = {
        name: [v for v in rng.sample(VALUES, 3) if not differs_on_purpose(kind, v)] or [None]
        for name, kind in kinds.items()
    }
    columns = {name: kind for name, kind in kinds.items() if kind}
    tables = [{"table": "keyed", "primary_key": ["id"], "columns": columns}, {"table": "loose", "columns": columns}]
    calls = [
        (
            rng.choice(["upsert", "upsert", "update", "delete"]),
            rng.choice(["keyed", "loose"]),
            {"id": rng.randrange(20)} | {name: rng.choice(pools[name]) for name in rng.sample(list(kinds), 2)},
        )
        for _ in range(300)
    ]
    assert None in through_both_doors(tables, calls, tmp_path)
