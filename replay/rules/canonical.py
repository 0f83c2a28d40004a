"""Typed values as text, and as wider types."""

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.arrow import arrow_type, decimal_text, evaluate
from oplog.model import ColumnType


def widen(values: pa.Array, old: ColumnType, new: ColumnType) -> pa.Array:
    if new == model.STRING:
        return canonical_text(values, old)
    return values if values.type == arrow_type(new) else values.cast(arrow_type(new))


def canonical_text(values: pa.Array, kind: ColumnType) -> pa.Array:
    if kind in (model.STRING, model.JSON):
        return values
    if kind == model.FLOAT:
        return canonical_text(as_it_reads(values), model.DOUBLE)
    if kind == model.DOUBLE:
        return _as_python_prints(values)
    if kind == model.BINARY:
        return evaluate("to_base64(c0)", values)
    if kind.is_decimal:
        return decimal_text(values)
    if kind in (model.NAIVE_DATETIME, model.UTC_DATETIME):
        text = pc.binary_replace_slice(values.cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
        text = pc.replace_substring(text, ".000000", "")
        return pc.binary_join_element_wise(text, "Z", "") if kind == model.UTC_DATETIME else text
    return values.cast(pa.string())


def _as_python_prints(doubles: pa.Array) -> pa.Array:
    """In one call for them all. Arrow spells doubles otherwise, and DuckDB 1.x prints a few of them wrong."""
    if not len(doubles):
        return doubles.cast(pa.string())
    numbers = memoryview(doubles.buffers()[1])[8 * doubles.offset :][: 8 * len(doubles)].cast("d").tolist()
    text = pc.split_pattern(pa.array([repr(numbers)[1:-1]]), ", ").values
    return pc.if_else(doubles.is_valid(), text, pa.scalar(None, pa.string()))


def as_it_reads(values: pa.Array) -> pa.Array:
    """32-bit floats as the doubles with their shortest digits: 0.1, not 0.10000000149011612. Others as they are."""
    return values.cast(pa.string()).cast(pa.float64()) if values.type == pa.float32() else values


def trim_decimal_text(text: pa.Array) -> pa.Array:
    """Without the zeros that end a fraction, and without the sign of a zero."""
    trimmed = pc.replace_substring_regex(text, r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1")
    return pc.if_else(pc.equal(trimmed, "-0"), "0", trimmed)


def decimal_digits(trimmed: pa.Array) -> tuple[pa.Array, pa.Array]:
    """How many digits each has before its point and after it."""
    whole = pc.binary_length(pc.replace_substring_regex(trimmed, r"^-?0?([0-9]*).*", r"\1"))
    return whole, pc.binary_length(pc.replace_substring_regex(trimmed, r"^[^.]*\.?", ""))


def pad_decimal_text(trimmed: pa.Array, scale: int) -> pa.Array:
    """With at least `scale` digits after the point."""
    if not scale:
        return trimmed
    _, digits = decimal_digits(trimmed)
    zeros = pc.binary_repeat("0", pc.max_element_wise(pc.subtract(scale, digits), 0))
    return pc.binary_join_element_wise(trimmed, pc.if_else(pc.equal(digits, 0), ".", ""), zeros, "")
