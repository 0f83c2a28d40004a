"""Turns buffered rows of cells into lanes."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, compress, repeat
from operator import is_, is_not
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oplog.log.lanes import lane_type
from oplog.sink.cells import Cells, rows_in, shared_head
from oplog.sink.values import ABSENT, Absent

_KERNELS_FROM_ROWS = 100
_BINARY_DIGITS = bytes.maketrans(b"\0\1", b"01")
# For each type of cell, its kind of lane, and what stands in that lane's buffer where a cell is of another.
_KINDS: dict[type, tuple[str, Any]] = {
    type(None): ("null", None),
    bool: ("bool", False),
    int: ("int", 0),
    float: ("float", 0.0),
    str: ("text", ""),
    bytes: ("json", b""),
    bytearray: ("binary", b""),
}

_Lanes = Iterable[tuple[str, pa.Array]]


def lanes_of(columns: Mapping[str, bool], cells: Cells, row_count: int) -> dict[str, pa.Array]:
    """`columns` are the layout's, and say which are declared."""
    head = shared_head(cells)
    if head and not head.is_sparse:
        places = zip(range(1, head.width), columns.items(), strict=False)
        by_column = {name: _split(cells[place :: head.width], is_declared) for place, (name, is_declared) in places}
    else:
        by_column = _of_uneven_rows(columns, cells, row_count)
    return {f"{kind}:{name}": array for name, lanes in by_column.items() for kind, array in lanes}


def seq_lane(seqs: Sequence[int]) -> pa.Array:
    return pa.arange(seqs.start, seqs.stop) if isinstance(seqs, range) else _array(int, seqs, None)


def _of_uneven_rows(columns: Mapping[str, bool], cells: Cells, row_count: int) -> dict[str, _Lanes]:
    """Some may be sparse, or have come before a column that others have. The cost follows the cells that are there."""
    gathered: dict[str, tuple[list[Any], bytearray]] = {name: ([], bytearray(row_count)) for name in columns}
    for number, (head, *row) in enumerate(rows_in(cells)):
        for name, cell in row[0].items() if head.is_sparse else zip(columns, row, strict=False):
            if cell is not ABSENT:
                given, is_there = gathered[name]
                given.append(cell)
                is_there[number] = True
    return {name: _spread(_split(given, columns[name]), there) for name, (given, there) in gathered.items() if given}


def _split(cells: Sequence[Any], is_declared: bool) -> _Lanes:
    if is_declared and cells[0] is not None and cells[0] is not ABSENT:
        with suppress(TypeError, struct.error):  # Its cells are of one kind, so only None or an absence fails this.
            return [_lane(type(cells[0]), cells, None)]
    try:
        return list(_by_kind(cells))
    except struct.error:  # An integer past 64 bits can only be text. Decimal prints one of any length.
        return list(_by_kind([str(Decimal(c)) if type(c) is int and not -(2**63) <= c < 2**63 else c for c in cells]))


def _by_kind(cells: Sequence[Any]) -> Iterator[tuple[str, pa.Array]]:
    types = set(map(type, cells))
    if len(types) == 1 and cells[0] is not None and cells[0] is not ABSENT:
        yield _lane(type(cells[0]), cells, None)
        return
    if Absent in types and len(cells) >= _KERNELS_FROM_ROWS:
        is_there = bytes(map(is_not, cells, repeat(ABSENT)))
        yield from _spread(_by_kind(list(compress(cells, is_there))), is_there)
        return
    type_of_each = list(map(type, cells))
    for cell_type, (kind, filler) in _KINDS.items():
        if cell_type in types:
            valid = _bitmap(map(is_, type_of_each, repeat(cell_type)))
            if kind == "null":
                yield kind, pa.Array.from_buffers(pa.bool_(), len(cells), [valid, valid])
            else:
                yield _lane(cell_type, [c if type(c) is cell_type else filler for c in cells], valid)


def _spread(lanes: _Lanes, is_there: bytes | bytearray) -> _Lanes:
    """From lanes of just the cells that are there, to lanes of every row."""
    if 0 not in is_there:
        return lanes
    count, mask = len(is_there), pa.Array.from_buffers(pa.bool_(), len(is_there), [None, _bitmap(is_there)])
    places = pc.replace_with_mask(pa.nulls(count, pa.int64()), mask, pa.arange(0, mask.true_count))
    return [(kind, lane.take(places)) for kind, lane in lanes]


def _lane(cell_type: type, cells: Sequence[Any], valid: pa.Buffer | None) -> tuple[str, pa.Array]:
    return _KINDS[cell_type][0], _array(cell_type, cells, valid)


def _array(cell_type: type, cells: Sequence[Any], valid: pa.Buffer | None) -> pa.Array:
    """Built from buffers, because `pyarrow.array` imports pandas, which would double the time of a short run."""
    count = len(cells)
    if cell_type is bool:
        buffers = [_bitmap(cells)]
    elif cell_type is int or cell_type is float:
        buffers = [pa.py_buffer(struct.pack(f"{count}{'q' if cell_type is int else 'd'}", *cells))]
    else:
        buffers = _offsets_and_data(cell_type, cells)
    return pa.Array.from_buffers(lane_type(_KINDS[cell_type][0]), count, [valid, *buffers])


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
