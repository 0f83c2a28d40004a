"""Reads logged values under a type that was declared only later, for a replay with today's schema."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.arrow import evaluate
from oplog.model import ColumnType
from replay.rules.canonical import trim_decimal_text
from replay.rules.inference import DATE, FRACTION, INTEGER, TIME, ZONE, matches
from replay.rules.lane import Lane
from replay.rules.widening import EXACT_IN_DOUBLE_MAX, INTEGER_DIGITS

_DATETIME = "strftime(try_cast(c0 as timestamp), '%Y-%m-%dT%H:%M:%S.%f')"


def retype(lane: Lane, declared: ColumnType | None) -> Iterator[Lane]:
    """The values that `declared` holds without loss, as if they had passed its check; then the rest, undeclared."""
    text = lane.text()
    rest = lane._replace(values=text if lane.kind == "text" else lane.values, declared=None)
    if declared is not None:
        kind, fitting = _fitting(lane, text, declared)
        if fitting.null_count < len(fitting):
            yield Lane(lane.source, kind, fitting, declared)
            rest = rest._replace(values=_where(fitting.is_null(), rest.values))
    if rest.values.null_count < len(rest.values):
        yield rest


def _fitting(lane: Lane, text: pa.Array, declared: ColumnType) -> tuple[str, pa.Array]:
    if declared in (model.STRING, model.XML):
        return "text", text
    if declared == model.JSON:
        is_quoted = lane.kind not in ("json", "bool", "int", "float")
        return "json", evaluate("to_json(c0)", text) if is_quoted else _where(pc.invert(matches(text, "-?inf")), text)
    if lane.kind in ("binary", "json") or declared == model.BINARY:
        fits = lane.kind == "binary" and declared == model.BINARY
        return lane.kind, lane.values if fits else pa.nulls(len(text), lane.values.type)
    if declared == model.BOOLEAN:
        return "bool", _where(matches(text, "true|false|0|1"), text).cast(pa.bool_())
    number = _where(matches(text, f"{INTEGER}|{FRACTION}"), text)
    if declared.is_decimal:
        return "text", number
    if declared in INTEGER_DIGITS:
        whole = _where(matches(number, r"[^.]*(\.0*)?"), trim_decimal_text(number))
        return "int", evaluate("try_cast(c0 as bigint)", whole).cast(pa.int64())
    if declared in (model.FLOAT, model.DOUBLE):
        doubles = lane.values if lane.kind == "float" else number.cast(pa.float64())
        is_exact = pc.or_(pc.less(pc.abs(doubles), float(EXACT_IN_DOUBLE_MAX)), lane.kind == "float")
        return "float", _where(is_exact, doubles)
    return "text", _times(text, declared)


def _times(text: pa.Array, declared: ColumnType) -> pa.Array:
    is_real_day = evaluate("try_cast(c0[:10] as date)", _where(matches(text, f"{DATE}.*"), text)).is_valid()
    text = _where(pc.and_(is_real_day, pc.greater_equal(text, "0001")), text)
    if declared == model.NAIVE_DATE:
        return _where(matches(text, DATE), text)
    if declared == model.NAIVE_DATETIME:
        return _where(matches(text, f"{DATE}(?:{TIME})?"), text)
    # A naive datetime was logged as its text, and would have been taken for UTC.
    naive = evaluate(f"{_DATETIME} || 'Z'", _where(matches(text, f"{DATE}(?:{TIME})?"), text))
    return pc.coalesce(_where(matches(text, f"{DATE}{TIME}{ZONE}"), text), naive)


def _where(condition: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(condition, values, pa.scalar(None, values.type))
