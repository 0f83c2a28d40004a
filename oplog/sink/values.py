"""The checks made at the call. Each turns an emitted value into a cell, or raises what Fivetran's SDK raises.

A cell is immutable or ours alone, and its Python type says what it is: `bool`, `int`, `float`, `str`,
`bytes` for JSON text and `bytearray` for binary. Declared dates, times and decimals are checked `str`.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, timezone
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

from oplog.model import ROW_BYTES_MAX, ColumnType
from oplog.sink.json_text import json_text

Cell = bool | int | float | str | bytes | bytearray | None
Check = Callable[[Any], Cell]
CELL_BYTES = 8
# In an undeclared column, values of these types are their own cells.
FIXED_SIZE = frozenset({int, float, bool, type(None)})
ROW_TOO_LARGE = f"is past the limit of {ROW_BYTES_MAX >> 20} MB a row; send it as a file upload"


class Absent:
    """The cell of a column that a row leaves out, which is not the same as None."""


ABSENT = Absent()

# Text that is surely valid and that Arrow reads as it is. Leap days and odd spellings go by way of strptime.
# Written without `\d`, `{n}` or an optional group, each of which is slower in Python's engine.
_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_DATE = rf"[12][0-9][0-9][0-9]-(?:{_DAY})"
_TIME = r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,6}|)"
_ZONE = r"(?:Z|[+-](?:[01][0-9]|2[0-3]):?[0-5][0-9])"
PLAIN_TEXT = {
    "NAIVE_DATE": re.compile(_DATE).fullmatch,
    "NAIVE_DATETIME": re.compile(_DATE + _TIME).fullmatch,
    "UTC_DATETIME": re.compile(_DATE + _TIME + _ZONE).fullmatch,
    "DECIMAL": re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+|)").fullmatch,
}
_DECIMAL_EXPONENT_MAX = 1000
_NESTED = (dict, list)
_Sized = TypeVar("_Sized", bound=str | bytes | bytearray)


def check_for(declared: ColumnType | None) -> Check:
    return _undeclared if declared is None else _CHECKS[declared.name]


def size_of(cell: Cell) -> int:
    if type(cell) is str:
        return len(cell) if cell.isascii() else len(cell.encode())
    return len(cell) if isinstance(cell, bytes | bytearray) else 0


def plain_text(value: str) -> str:
    """An exact `str`, whatever subclass it was. A lone surrogate raises UnicodeEncodeError."""
    if type(value) is str and value.isascii():
        return value
    encoded = str.encode(_within_limit(value))
    return value if type(value) is str else encoded.decode()


def _within_limit(value: _Sized) -> _Sized:
    """Asked before a value is copied."""
    if len(value) >= ROW_BYTES_MAX:
        raise ValueError(f"the value {ROW_TOO_LARGE}")
    return value


def _undeclared(value: Any) -> Cell:
    if isinstance(value, _NESTED):
        return json_text(value)
    if type(value) is bool or type(value) is int:
        return value
    if isinstance(value, float):
        return float(value)
    return _binary(value) if isinstance(value, bytes) else _string(value)


def _string(value: Any) -> str:
    return plain_text(value if isinstance(value, str) else str(value))


def _xml(value: Any) -> str:
    if not isinstance(value, str):
        raise _refusal(value, "a str")
    return plain_text(value)


def _binary(value: Any) -> bytearray:
    if not isinstance(value, bytes | bytearray):
        raise _refusal(value, "bytes")
    return bytearray(_within_limit(value))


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
    if PLAIN_TEXT["DECIMAL"](text):
        return text
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > _DECIMAL_EXPONENT_MAX:
        raise ValueError(f"{text[:100]!r} is not a decimal number")
    return format(number, "f")


def _naive_date(value: Any) -> str:
    if type(value) is str and PLAIN_TEXT["NAIVE_DATE"](value):
        return value
    if isinstance(value, str):
        value = datetime.strptime(value, "%Y-%m-%d")
    if not isinstance(value, date):
        raise _refusal(value, "a date, a datetime or YYYY-MM-DD")
    return date.isoformat(value)


def _naive_datetime(value: Any) -> str:
    return value if type(value) is str and PLAIN_TEXT["NAIVE_DATETIME"](value) else _in_utc(value, "")


def _utc_datetime(value: Any) -> str:
    return value if type(value) is str and PLAIN_TEXT["UTC_DATETIME"](value) else _in_utc(value, "%z") + "Z"


def _in_utc(value: Any, zone_format: str) -> str:
    if type(value) is datetime and value.tzinfo in (None, timezone.utc):
        return value.isoformat().removesuffix("+00:00")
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
