"""Every declared type, and values that have tripped up one check or another."""
# ruff: noqa: E501

import array
import enum
import uuid
from collections import OrderedDict
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd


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
    np.float32("nan"), np.datetime64("NaT", "s"), np.array(2.5), np.complex128(1j), array.array("i", [1]), Fraction(1, 2), Decimal("2.0"), object(),
    pd.NA, pd.NaT, pd.Timestamp("2026-01-02T03:04:05.123456789"), pd.Timestamp("2026-01-02T03:04:05", tz=EAST),
]  # fmt: skip
