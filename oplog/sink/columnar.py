"""Whole Arrow tables and DataFrames as lanes. The checks of `values.py` are made a column at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.arrow import arrow_type, decimal_text, evaluate
from oplog.log.lanes import lane_type
from oplog.model import COLUMNS_MAX, ROW_BYTES_MAX, ColumnType, SourceTable
from oplog.sink.values import ROW_TOO_LARGE

_FRAME_BYTES = 4 << 20
_DECIMAL_TEXT = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
_DAYS_IN_YEARS_1_TO_9999 = range(-719162, 2932897)


def lane_batches(
    data: Any, table: SourceTable, declared: Mapping[str, ColumnType]
) -> list[tuple[int, dict[str, pa.Array]]]:
    """Each frame's row count and lanes. Everything is checked before any of it is logged."""
    whole = _as_table(data)
    if whole.num_columns > COLUMNS_MAX:
        raise ValueError(f"table {table} is past the limit of {COLUMNS_MAX:,} columns; use a JSON column")
    if len(set(whole.column_names)) < whole.num_columns:
        raise ValueError(f"two columns for table {table} have the same name; rename one")
    batches = []
    for batch in (part for large in whole.to_batches() for part in _split(large, table)):
        lanes = {}
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            if pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            if values.null_count:
                lanes[f"null:{name}"] = pc.if_else(
                    is_null := values.is_null(), is_null, pa.nulls(len(values), pa.bool_())
                )
            if values.null_count < len(values):
                kind, lane = _lane(values, declared.get(name), f"column {name!r} of table {table}")
                lanes[f"{kind}:{name}"] = lane
        batches.append((batch.num_rows, lanes))
    return batches


def _as_table(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):  # `pyarrow.table` would import pandas, to ask whether it is a DataFrame.
        return data
    return pa.Table.from_pandas(data, preserve_index=False) if hasattr(data, "iloc") else pa.table(data)


def _split(batch: pa.RecordBatch, table: SourceTable) -> Iterator[pa.RecordBatch]:
    if batch.num_rows > 1 and batch.nbytes > _FRAME_BYTES:
        yield from _split(batch[: batch.num_rows // 2], table)
        yield from _split(batch[batch.num_rows // 2 :], table)
    elif batch.nbytes > ROW_BYTES_MAX:
        raise ValueError(f"a row of table {table} {ROW_TOO_LARGE}")
    elif batch.num_rows:
        yield batch


def _lane(values: pa.Array, declared: ColumnType | None, column: str) -> tuple[str, pa.Array]:
    try:
        kind, lane = _undeclared(values)
        return (kind, lane) if declared is None else _declared(kind, lane, declared)
    except (ValueError, TypeError, NotImplementedError) as error:
        refusal = ValueError if isinstance(error, ValueError) else TypeError
        raise refusal(f"{column} ({declared or 'undeclared'}), given as {values.type}: {error}") from None


def _undeclared(values: pa.Array) -> tuple[str, pa.Array]:
    given, types = values.type, pa.types
    if types.is_nested(given):
        return "json", _as_json(values)
    if types.is_timestamp(given) or types.is_date(given):
        column_type = (
            model.NAIVE_DATE if types.is_date(given) else model.UTC_DATETIME if given.tz else model.NAIVE_DATETIME
        )
        return _times(values, column_type)
    if types.is_decimal(given) and 0 <= given.scale <= given.precision <= model.DECIMAL_DIGITS_MAX:
        kind = str(model.decimal(given.precision, given.scale))
    elif types.is_boolean(given):
        kind = "bool"
    elif types.is_integer(given):
        kind = "text" if given == pa.uint64() and pc.max(values).as_py() >= 2**63 else "int"
    elif types.is_floating(given):
        kind = "float"
    else:
        kind = "binary" if "binary" in str(given) else "text"
    return kind, values.cast(lane_type(kind))


def _declared(kind: str, lane: pa.Array, declared: ColumnType) -> tuple[str, pa.Array]:
    is_number, is_decimal = kind in ("bool", "int", "float"), kind.startswith("DECIMAL")
    if declared == model.BOOLEAN and is_number:
        return "bool", lane.cast(pa.bool_())
    if declared in (model.SHORT, model.INT, model.LONG) and (is_number or kind == "text" or is_decimal):
        return "int", lane.cast(pa.int64() if declared == model.LONG else pa.int32()).cast(pa.int64())
    if declared in (model.FLOAT, model.DOUBLE) and (is_number or kind == "text" or is_decimal):
        return "float", lane.cast(pa.float64(), safe=False)
    if declared.is_decimal and (kind in ("int", "text") or is_decimal):
        text = decimal_text(lane) if is_decimal else lane.cast(pa.string())
        if not pc.all(pc.match_substring_regex(text, _DECIMAL_TEXT)).as_py():
            raise ValueError("not all of it is plain decimal numbers")
        return "text", text
    if declared.name.endswith(("DATE", "DATETIME")) and (kind == "text" or kind.endswith(("DATE", "DATETIME"))):
        return _times(lane, declared)
    if declared in (model.STRING, model.XML) and kind != "binary":
        # The fold gives any lane's canonical text to a STRING column.
        return ("text" if kind == "json" else kind), lane
    if declared == model.JSON and (is_number or kind in ("json", "text")):
        return "json", lane if kind == "json" else _as_json(lane)
    if declared == model.BINARY and kind == "binary":
        return kind, lane
    raise TypeError("cast it first")


def _times(values: pa.Array, column_type: ColumnType) -> tuple[str, pa.Array]:
    # Nanoseconds are cut to microseconds, as they are for a single pandas Timestamp.
    times = values.cast(arrow_type(column_type), safe=not pa.types.is_timestamp(values.type))
    days = times if column_type == model.NAIVE_DATE else times.cast(pa.timestamp("us")).cast(pa.date32())
    if not all(day in _DAYS_IN_YEARS_1_TO_9999 for day in pc.min_max(days.cast(pa.int32())).as_py().values()):
        raise ValueError("a year is outside 1 to 9999")
    return column_type.name, times


def _as_json(values: pa.Array) -> pa.Array:
    """DuckDB writes NaN and Infinity as they are, which is not JSON; outside strings, they become null."""
    text = evaluate("to_json(c0)", values)
    if pc.any(pc.match_substring_regex(text, "NaN|Infinity")).as_py():
        marked = pc.replace_substring_regex(text, r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity', "\x01\\1\x02")
        text = pc.replace_substring_regex(pc.replace_substring(marked, "\x01\x02", "null"), "[\x01\x02]", "")
    return text
