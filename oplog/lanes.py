"""Rows as Arrow. Each source column is split into lanes, one for each kind of value that it holds.

A lane is an Arrow column named `kind:source name`, null wherever the row's value is of another kind. The lane
`null` is true where the row gave None. A column that is null in all its lanes was absent.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, reduce
from itertools import accumulate, compress, repeat
from operator import iadd, is_, is_not
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from oplog.arrow_types import arrow_type
from oplog.model import ColumnType, RowOperation, SourceTable
from oplog.row_compiler import Cells
from oplog.values import ABSENT, Absent

SEQ = "seq"

_COMPRESS_FROM_BYTES = 2048
_THREADS_FROM_BYTES = 256 << 10
_KERNELS_FROM_ROWS = 100
_ZSTD = pa.Codec("zstd", 1)
_MANY_THREADS, _ONE_THREAD = pa.ipc.IpcReadOptions(), pa.ipc.IpcReadOptions(use_threads=False)
_BINARY_DIGITS = bytes.maketrans(b"\0\1", b"01")


class _Kind(NamedTuple):
    name: str
    arrow_type: pa.DataType
    filler: Any


_KINDS = {
    type(None): _Kind("null", pa.bool_(), None),
    bool: _Kind("bool", pa.bool_(), False),
    int: _Kind("int", pa.int64(), 0),
    float: _Kind("float", pa.float64(), 0.0),
    str: _Kind("text", pa.string(), ""),
    bytes: _Kind("json", pa.string(), b""),
    bytearray: _Kind("binary", pa.binary(), b""),
}
_LANE_TYPES = {kind.name: kind.arrow_type for kind in _KINDS.values()}


class RowsFrame(NamedTuple):
    table: SourceTable
    operation: RowOperation
    batch: pa.RecordBatch


def encode_cells(
    table: SourceTable, operation: RowOperation, columns: Mapping[str, bool], seqs: Sequence[int], rows: Sequence[Cells]
) -> bytes:
    """A frame's payload for these rows, which may be shorter than `columns`; those say which are declared."""
    lanes = {SEQ: seq_lane(seqs)}
    width = max(map(len, rows))
    cells: list[Any] = reduce(iadd, rows, [])
    if len(cells) < width * len(rows):
        cells = reduce(iadd, (row + (ABSENT,) * (width - len(row)) for row in rows), [])
    for place, (name, is_declared) in zip(range(1, width), columns.items(), strict=False):
        for kind, array in _split(cells[place::width], is_declared):
            lanes[f"{kind}:{name}"] = array
    return encode_lanes(table, operation, lanes)


def seq_lane(seqs: Sequence[int]) -> pa.Array:
    return pa.arange(seqs.start, seqs.stop) if isinstance(seqs, range) else _array(int, seqs, None)


def encode_lanes(table: SourceTable, operation: RowOperation, lanes: dict[str, pa.Array]) -> bytes:
    schema, schema_message = _schema(table, operation, tuple(lanes))
    batch = pa.RecordBatch.from_arrays(list(lanes.values()), schema=schema)
    size_bytes = batch.get_total_buffer_size()
    if size_bytes < _COMPRESS_FROM_BYTES:
        return schema_message + cast(bytes, batch.serialize().to_pybytes())
    stream = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=_ZSTD, use_threads=size_bytes >= _THREADS_FROM_BYTES)
    with pa.ipc.new_stream(stream, schema, options=options) as writer:
        writer.write_batch(batch)
    return cast(bytes, stream.getvalue().to_pybytes())


@lru_cache(maxsize=1024)
def _schema(table: SourceTable, operation: RowOperation, lanes: tuple[str, ...]) -> tuple[pa.Schema, bytes]:
    about = {"table": table.name, "operation": operation} | ({"schema": table.schema} if table.schema else {})
    fields = [(SEQ, pa.int64()), *((lane, lane_type(lane.partition(":")[0])) for lane in lanes[1:])]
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


def _split(cells: Sequence[Any], is_declared: bool) -> list[tuple[str, pa.Array]]:
    if is_declared and cells[0] is not None and cells[0] is not ABSENT:
        with suppress(TypeError, struct.error):  # Its cells are of one kind, so only None or an absence fails this.
            return [(_KINDS[type(cells[0])].name, _array(type(cells[0]), cells, None))]
    try:
        return list(_lanes(cells))
    except struct.error:  # An integer past 64 bits can only be text. Decimal prints one of any length.
        return list(_lanes([str(Decimal(c)) if type(c) is int and not -(2**63) <= c < 2**63 else c for c in cells]))


def _lanes(cells: Sequence[Any]) -> Iterator[tuple[str, pa.Array]]:
    types = set(map(type, cells))
    if len(types) == 1 and cells[0] is not None and cells[0] is not ABSENT:
        yield _KINDS[type(cells[0])].name, _array(type(cells[0]), cells, None)
        return
    if Absent in types and len(cells) >= _KERNELS_FROM_ROWS:
        yield from _lanes_with_gaps(cells)
        return
    type_of_each = list(map(type, cells))
    for cell_type, kind in _KINDS.items():
        if cell_type in types:
            valid = _bitmap(map(is_, type_of_each, repeat(cell_type)))
            if kind.name == "null":
                yield kind.name, pa.Array.from_buffers(kind.arrow_type, len(cells), [valid, valid])
            else:
                filler = kind.filler
                yield kind.name, _array(cell_type, [c if type(c) is cell_type else filler for c in cells], valid)


def _lanes_with_gaps(cells: Sequence[Any]) -> Iterator[tuple[str, pa.Array]]:
    """Builds the lanes of the cells that are there, and lets Arrow spread them out, so that an absence costs little."""
    is_there = bytes(map(is_not, cells, repeat(ABSENT)))
    mask = pa.Array.from_buffers(pa.bool_(), len(cells), [None, _bitmap(is_there)])
    for kind, dense in _lanes(list(compress(cells, is_there))):
        yield kind, pc.replace_with_mask(pa.nulls(len(cells), dense.type), mask, dense)


def _array(cell_type: type, cells: Sequence[Any], valid: pa.Buffer | None) -> pa.Array:
    """Built from buffers, because `pyarrow.array` imports pandas, which would double the time of a short run."""
    count = len(cells)
    if cell_type is bool:
        buffers = [_bitmap(cells)]
    elif cell_type is int or cell_type is float:
        buffers = [pa.py_buffer(struct.pack(f"{count}{'q' if cell_type is int else 'd'}", *cells))]
    else:
        buffers = _offsets_and_data(cell_type, cells)
    return pa.Array.from_buffers(_KINDS[cell_type].arrow_type, count, [valid, *buffers])


def _offsets_and_data(cell_type: type, cells: Sequence[Any]) -> list[pa.Buffer]:
    if len(cells) > _KERNELS_FROM_ROWS and cell_type is not bytearray:
        # Arrow finds the ends in half the time that it takes to measure each cell, unless a cell holds NUL.
        joined = "\0".join(cells).encode() if cell_type is str else b"\0".join(cells)
        whole = pa.Array.from_buffers(pa.binary(), 1, [None, *_offsets_and_data(bytes, [joined])])
        if len(pieces := pc.split_pattern(whole, "\0").values) == len(cells):
            return list(pieces.buffers()[1:])
    encoded = list(map(str.encode, cells)) if cell_type is str else cells
    offsets = struct.pack(f"{len(cells) + 1}i", 0, *accumulate(map(len, encoded)))
    return [pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]


def _bitmap(flags: Iterable[int]) -> pa.Buffer:
    digits = bytes(flags).translate(_BINARY_DIGITS)
    return pa.py_buffer(int(digits[::-1], 2).to_bytes((len(digits) + 7) // 8, "little"))
