"""The checks made at the call. Each turns an emitted value into a cell, or raises what Fivetran's SDK raises.

A cell is immutable or ours alone, and its Python type says what it is: `bool`, `int`, `float`, `str`,
`bytes` for JSON text and `bytearray` for binary. Declared dates, times and decimals are checked `str`.
"""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from oplog.json_text import json_text
from oplog.model import ColumnType

Cell = bool | int | float | str | bytes | bytearray | None
Check = Callable[[Any], Cell]

# Text that is surely valid and that Arrow reads as it is. Leap days and odd spellings go by way of strptime.
_DATE = r"[12]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_TIME = r"[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_ZONE = r"(?:Z|[+-](?:[01]\d|2[0-3]):?[0-5]\d)"
PLAIN_TEXT = {
    "NAIVE_DATE": re.compile(_DATE, re.ASCII).fullmatch,
    "NAIVE_DATETIME": re.compile(_DATE + _TIME, re.ASCII).fullmatch,
    "UTC_DATETIME": re.compile(_DATE + _TIME + _ZONE, re.ASCII).fullmatch,
    "DECIMAL": re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", re.ASCII).fullmatch,
}
_DECIMAL_EXPONENT_MAX = 1000


def check_for(declared: ColumnType | None) -> Check:
    return _undeclared if declared is None else _CHECKS[declared.name]


def plain_text(value: str) -> str:
    """An exact `str`, whatever subclass it was. A lone surrogate raises UnicodeEncodeError."""
    return str.encode(value).decode()


def _undeclared(value: Any) -> Cell:
    if type(value) is bool or (type(value) is int and -(2**63) <= value < 2**63):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, dict | list):
        return json_text(value)
    return bytearray(value) if isinstance(value, bytes) else _string(value)


def _string(value: Any) -> str:
    return plain_text(value if isinstance(value, str) else str(value))


def _xml(value: Any) -> str:
    if not isinstance(value, str):
        raise _refusal(value, "a str")
    return plain_text(value)


def _binary(value: Any) -> bytearray:
    if not isinstance(value, bytes | bytearray):
        raise _refusal(value, "bytes")
    return bytearray(value)


def _boolean(value: Any) -> bool:
    if isinstance(value, int | float):
        return bool(value)
    if not isinstance(value, str) or value not in ("0", "1"):
        raise _refusal(value, 'a bool, a number, "0" or "1"')
    return value == "1"


def _integer(bits: int) -> Check:
    def check(value: Any) -> int:
        if isinstance(value, float) and not value.is_integer():
            raise TypeError(f"{value} is not a whole number")
        number = int(value)
        if not -(1 << bits - 1) <= number < 1 << bits - 1:
            raise ValueError(f"{number} does not fit in {bits} bits")
        return number

    return check


def _decimal(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise _refusal(value, "a str or an int; pass str(value)")
    text = plain_text(str(value))
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > _DECIMAL_EXPONENT_MAX:
        raise ValueError(f"{text[:100]!r} is not a decimal number")
    return format(number, "f")


def _naive_date(value: Any) -> str:
    if isinstance(value, str):
        value = datetime.strptime(value, "%Y-%m-%d")
    if not isinstance(value, date):
        raise _refusal(value, "a date, a datetime or YYYY-MM-DD")
    return date.isoformat(value)


def _naive_datetime(value: Any, zone_format: str = "") -> str:
    if isinstance(value, str):
        text = value.strip().replace(" ", "T", 1)
        value = datetime.strptime(text, "%Y-%m-%dT%H:%M:%S" + (".%f" if "." in text else "") + zone_format)
    if isinstance(value, datetime):
        return datetime(*value.utctimetuple()[:6], value.microsecond).isoformat()
    if isinstance(value, date):
        return f"{date.isoformat(value)}T00:00:00"
    refusal = _refusal(value, "a date, a datetime or ISO text")
    # The SDK treats whatever is left as text, so an object without str's methods raises AttributeError there.
    raise refusal if hasattr(value, "strip") else AttributeError(*refusal.args)


def _utc_datetime(value: Any) -> str:
    return _naive_datetime(value, "%z") + "Z"


def _refusal(value: object, wanted: str) -> TypeError:
    return TypeError(f"got {type(value).__name__}, but it takes {wanted}")


_CHECKS: dict[str, Check] = {
    "BOOLEAN": _boolean,
    "SHORT": _integer(32),
    "INT": _integer(32),
    "LONG": _integer(64),
    "FLOAT": float,
    "DOUBLE": float,
    "DECIMAL": _decimal,
    "NAIVE_DATE": _naive_date,
    "NAIVE_DATETIME": _naive_datetime,
    "UTC_DATETIME": _utc_datetime,
    "STRING": _string,
    "XML": _xml,
    "JSON": json_text,
    "BINARY": _binary,
}
