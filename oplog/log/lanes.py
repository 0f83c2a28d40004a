"""Rows as Arrow. Each source column is split into lanes, one for each kind of value that it holds.

A lane is an Arrow column named `kind:source name`, null wherever the row's value is of another kind. The lane
`null` is true where the row gave None. A column that is null in all its lanes was absent.
"""

from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from oplog.arrow import arrow_type
from oplog.model import ColumnType, RowOperation, SourceTable

SEQ = "seq"

_COMPRESS_FROM_BYTES = 2048
_THREADS_FROM_BYTES = 256 << 10
_ZSTD = pa.Codec("zstd", 1)
_MANY_THREADS, _ONE_THREAD = pa.ipc.IpcReadOptions(), pa.ipc.IpcReadOptions(use_threads=False)
_LANE_TYPES = {
    "null": pa.bool_(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "json": pa.string(),
    "binary": pa.binary(),
}


class RowsFrame(NamedTuple):
    table: SourceTable
    operation: RowOperation
    batch: pa.RecordBatch


class EncodedRows(NamedTuple):
    """A frame's payload. `size_bytes` is what its rows take in memory."""

    operation: RowOperation
    row_count: int
    size_bytes: int
    payload: bytes


def encode(table: SourceTable, operation: RowOperation, seq: pa.Array, lanes: dict[str, pa.Array]) -> EncodedRows:
    schema, schema_message = _schema(table, operation, tuple(lanes))
    batch = pa.RecordBatch.from_arrays([seq, *lanes.values()], schema=schema)
    size_bytes = batch.get_total_buffer_size()
    if size_bytes < _COMPRESS_FROM_BYTES:
        return EncodedRows(operation, len(seq), size_bytes, schema_message + batch.serialize().to_pybytes())
    stream = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=_ZSTD, use_threads=size_bytes >= _THREADS_FROM_BYTES)
    with pa.ipc.new_stream(stream, schema, options=options) as writer:
        writer.write_batch(batch)
    return EncodedRows(operation, len(seq), size_bytes, stream.getvalue().to_pybytes())


@lru_cache(maxsize=1024)
def _schema(table: SourceTable, operation: RowOperation, lanes: tuple[str, ...]) -> tuple[pa.Schema, bytes]:
    about = {"table": table.name, "operation": operation} | ({"schema": table.schema} if table.schema else {})
    fields = [(SEQ, pa.int64()), *((lane, lane_type(lane.partition(":")[0])) for lane in lanes)]
    schema = pa.schema(fields, about)
    return schema, schema.serialize().to_pybytes()


def lane_type(kind: str) -> pa.DataType:
    """Besides the kinds of cell, a lane that came as Arrow may have a date, time or decimal type for its kind."""
    return _LANE_TYPES.get(kind) or arrow_type(ColumnType.parse(kind))


def decode(payload: bytes) -> RowsFrame:
    options = _MANY_THREADS if len(payload) >= _THREADS_FROM_BYTES // 8 else _ONE_THREAD
    return RowsFrame(*subject_of(payload), pa.ipc.open_stream(pa.py_buffer(payload), options=options).read_next_batch())


def subject_of(payload: bytes) -> tuple[SourceTable, RowOperation]:
    """Without decompressing the rows. The schema is the first message, after a marker and its length."""
    return _subject(payload[: 8 + int.from_bytes(payload[4:8], "little")])


@lru_cache(maxsize=1024)
def _subject(schema_message: bytes) -> tuple[SourceTable, RowOperation]:
    metadata = pa.ipc.read_schema(pa.py_buffer(schema_message)).metadata
    about = {key.decode(): value.decode() for key, value in metadata.items()}
    return SourceTable(about.get("schema"), about["table"]), about["operation"]
