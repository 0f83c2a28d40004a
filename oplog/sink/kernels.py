"""The checks of `values.py`, made on a whole Arrow column at once, for the common pairs of given and declared type.

Nothing is refused here. A column with anything odd in it is left to those checks, which have the last word.
"""

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.arrow import arrow_type, decimal_text
from oplog.model import ColumnType
from oplog.sink.values import PLAIN_PATTERNS

Lanes = dict[str, pa.Array]

_INTEGERS = {model.SHORT: pa.int32(), model.INT: pa.int32(), model.LONG: pa.int64()}
_FLOATS = (model.FLOAT, model.DOUBLE)
_DAYS_IN_YEARS_1_TO_9999 = range(-719162, 2932897)


def lanes_by_kernels(values: pa.Array, declared: ColumnType | None) -> Lanes | None:
    """The lanes of the values that are not null, or None if Python has to check them. At least one must not be null."""
    given, types = values.type, pa.types
    try:
        if types.is_boolean(given):
            return {"bool": values} if declared in (None, model.BOOLEAN) else None
        if types.is_integer(given):
            return _integers(values.cast(pa.int64()), declared)
        if types.is_floating(given):
            return _floats(values.cast(pa.float64()), declared)
        if types.is_string(given) or types.is_large_string(given):
            return _texts(values.cast(pa.string()), declared)
        if types.is_binary(given) or types.is_large_binary(given) or types.is_fixed_size_binary(given):
            return {"binary": values.cast(pa.binary())} if declared in (None, model.BINARY) else None
        if types.is_timestamp(given) or types.is_date(given):
            return _times(values, declared)
        if types.is_decimal(given) and 0 <= given.scale <= given.precision <= model.DECIMAL_DIGITS_MAX:
            return _decimals(values, declared)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return None


def _integers(values: pa.Array, declared: ColumnType | None) -> Lanes | None:
    if declared is None:
        return {"int": values}
    if declared in _INTEGERS:
        return {"int": values.cast(_INTEGERS[declared]).cast(pa.int64())}
    if declared in _FLOATS:
        return {"float": values.cast(pa.float64(), safe=False)}
    if declared == model.BOOLEAN:
        return {"bool": values.cast(pa.bool_())}
    return {"text": values.cast(pa.string())} if declared == model.STRING or declared.is_decimal else None


def _floats(values: pa.Array, declared: ColumnType | None) -> Lanes | None:
    if declared in _FLOATS or declared is None:
        return {"float": values}
    if declared not in _INTEGERS:
        return None
    # Some processors turn 2^63 into the largest integer, and Arrow then sees no loss.
    if not (pc.max(pc.abs(values)).as_py() < 2**63 and pc.all(pc.equal(pc.floor(values), values)).as_py()):
        return None
    return _integers(values.cast(pa.int64()), declared)


def _texts(values: pa.Array, declared: ColumnType | None) -> Lanes | None:
    if declared in (None, model.STRING, model.XML):
        return {"text": values}
    assert declared is not None
    is_number = declared in _INTEGERS or declared in _FLOATS
    pattern = PLAIN_PATTERNS.get("DECIMAL" if is_number else declared.name)
    if pattern is None or not pc.all(pc.match_substring_regex(values, f"^(?:{pattern})$")).as_py():
        return None
    if declared in _INTEGERS:
        return _integers(values.cast(pa.int64()), declared)
    return {"float": values.cast(pa.float64())} if is_number else {"text": values}


def _times(values: pa.Array, declared: ColumnType | None) -> Lanes | None:
    is_date = pa.types.is_date(values.type)
    is_zoned = not is_date and values.type.tz is not None
    target = declared or (model.NAIVE_DATE if is_date else model.UTC_DATETIME if is_zoned else model.NAIVE_DATETIME)
    # The day of a zoned time is the one in its own zone, which Python knows.
    if target not in (model.NAIVE_DATE, model.NAIVE_DATETIME, model.UTC_DATETIME) or (
        is_zoned and target == model.NAIVE_DATE
    ):
        return None
    if not is_date and values.type.unit == "ns":  # They are cut off, as they are for a single pandas Timestamp.
        values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond")
    times = values.cast(pa.timestamp("us"))
    days = times.cast(pa.date32())
    if not all(day in _DAYS_IN_YEARS_1_TO_9999 for day in pc.min_max(days.cast(pa.int32())).as_py().values()):
        return None
    return {target.name: days if target == model.NAIVE_DATE else times.cast(arrow_type(target))}


def _decimals(values: pa.Array, declared: ColumnType | None) -> Lanes | None:
    own_type = model.decimal(values.type.precision, values.type.scale)
    values = values.cast(arrow_type(own_type))
    if declared is None:
        return {str(own_type): values}
    return {"text": decimal_text(values)} if declared.is_decimal else None
