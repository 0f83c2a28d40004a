"""How each logical type is held in Arrow, and what Arrow has no kernel for, or has only in its later versions."""

from array import array
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.model import ColumnType

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ARROW_TYPES = {
    model.BOOLEAN: pa.bool_(),
    model.SHORT: pa.int16(),
    model.INT: pa.int32(),
    model.LONG: pa.int64(),
    model.FLOAT: pa.float32(),
    model.DOUBLE: pa.float64(),
    model.NAIVE_DATE: pa.date32(),
    model.NAIVE_DATETIME: pa.timestamp("us"),
    model.UTC_DATETIME: pa.timestamp("us", "UTC"),
    model.STRING: pa.string(),
    model.JSON: pa.string(),
    model.BINARY: pa.binary(),
}
_TEXT_TYPES = (pa.string(), pa.binary())


def arrow_type(column_type: ColumnType) -> pa.DataType:
    if column_type.is_decimal:
        return pa.decimal128(column_type.precision, column_type.scale)
    return _ARROW_TYPES[column_type]


def arange(start: int, stop: int) -> pa.Array:
    """The 64-bit integers from `start` up to `stop`. Arrow has its own, faster, from version 21."""
    if hasattr(pa, "arange"):
        return pa.arange(start, stop)
    numbers = array("q", range(start, stop))
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])


def inverse_permutation(places: pa.Array, size: int) -> pa.Array:
    """For each place below `size`, its index in `places`, or null. Later versions of Arrow have a faster kernel."""
    if hasattr(pc, "InversePermutationOptions"):
        return pc.inverse_permutation(places, max_index=size - 1)
    return pc.index_in(arange(0, size), value_set=places)


def concat_batches(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """One or more batches of one schema, as one. Arrow has its own only from version 19."""
    parts = list(batches)
    columns = zip(*(part.columns for part in parts), strict=True)
    return pa.RecordBatch.from_arrays([pa.concat_arrays(chunks) for chunks in columns], schema=parts[0].schema)


def serialized(batch: pa.RecordBatch) -> pa.Buffer:
    """The batch's IPC message. Text whose first offset is not 0 is copied first, since Arrow 17 garbles it."""
    columns = batch.columns
    if any(map(_starts_late, columns)):
        copied = [pa.concat_arrays([column]) if _starts_late(column) else column for column in columns]
        batch = pa.RecordBatch.from_arrays(copied, schema=batch.schema)
    return batch.serialize()


def evaluate(expression: str, values: pa.Array) -> pa.Array:
    """The expression's text for each value, which it knows as `c0`."""
    with _connection().cursor() as cursor:
        result = cursor.from_arrow(pa.table({"c0": values})).project(f"({expression})::varchar")
        return pa.table(result).column(0).cast(pa.string()).combine_chunks()


def decimal_text(decimals: pa.Array) -> pa.Array:
    """With the type's scale. Arrow may write an exponent, and DuckDB may leave out the zero before the point."""
    return evaluate(r"regexp_replace(c0::varchar, '^(-?)\.', '\10.')", decimals)


def _starts_late(values: pa.Array) -> bool:
    return values.type in _TEXT_TYPES and len(values) > 0 and any(values.buffers()[1][:4].to_pybytes())


@cache
def _connection() -> "DuckDBPyConnection":
    import duckdb  # It is slow to import, and a connector's process seldom needs it.

    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
