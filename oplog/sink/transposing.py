"""Turns one layout's buffered rows into a frame: uniform rows into lanes, and any others into cells."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import iadd
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from oplog.arrow import arange
from oplog.log import lanes
from oplog.log.cells import LANE_TYPES, VALUES_IN, Body, array_of, blob_array, column_and_kind, pack, tag_of
from oplog.sink.cells import Cells, Head, rows_in
from oplog.sink.layout import Layout


def seq_lane(seqs: Sequence[int]) -> pa.Array:
    return arange(seqs.start, seqs.stop) if isinstance(seqs, range) else array_of(pack(seqs, pa.int64()), pa.int64())


def as_lanes(layout: Layout, tags: Sequence[int], seqs: Sequence[int], cells: Cells) -> lanes.EncodedRows:
    """Every row is uniform, with these tags."""
    names = list(layout.columns)
    own_lanes = {
        f"{kind}:{names[column]}": _lane(kind, cells[place :: len(tags) + 1])
        for place, (column, kind) in enumerate(map(column_and_kind, tags), 1)
    }
    return lanes.encode(layout.table, layout.operation, seq_lane(seqs), own_lanes)


def as_cells(layout: Layout, seqs: Sequence[int], cells: Cells) -> lanes.EncodedRows:
    """No row is uniform."""
    tags_by_row, *values_by_row = (cells[place :: layout.head.width] for place in range(1, layout.head.width))
    tags, integers, floats, blobs = map(_end_to_end, (tags_by_row, *values_by_row))
    names = layout.packed_names
    if len(tags) < len(layout.columns):
        names, tags = _with_only_their_names(tags, list(layout.columns))
    body = Body(
        names=names,
        seqs=pack(seqs, pa.int64()),
        cells_in_row=_lengths(tags_by_row),
        tags=pack(tags, pa.int32()),
        integers=pack(integers, pa.int64()),
        floats=pack(floats, pa.float64()),
        blob_lengths=_lengths(blobs),
        blobs=b"".join(blobs),
    )
    return lanes.encode_cells(layout.table, layout.operation, body)


def without_uniform_rows(head: Head, cells: Cells) -> Cells:
    """The same rows, with the cells of the uniform ones sorted by kind under `head`, as the others' are."""
    sorted_rows: list[Any] = []
    places: dict[Head, list[list[int]]] = {}
    for row in rows_in(cells):
        if row[0] is head:
            sorted_rows += row
            continue
        if row[0] not in places:
            lists = [VALUES_IN[column_and_kind(tag)[1]] for tag in row[0].tags]
            places[row[0]] = [
                [place for place, own in enumerate(lists, 1) if own == wanted]
                for wanted in ("integers", "floats", "blobs")
            ]
        integers, floats, blobs = ([row[place] for place in own] for own in places[row[0]])
        blobs = [blob.encode() if type(blob) is str else blob for blob in blobs]
        sorted_rows += head, list(row[0].tags), integers, floats, blobs
    return sorted_rows


def _with_only_their_names(tags: list[int], names: list[str]) -> tuple[bytes, list[int]]:
    """A few cells of a very wide table should not carry the names of all its columns."""
    numbers: dict[str, int] = {}
    places = map(column_and_kind, tags)
    renumbered = [tag_of(numbers.setdefault(names[column], len(numbers)), kind) for column, kind in places]
    return msgspec.msgpack.encode(list(numbers)), renumbered


def _lane(kind: str, cells: Sequence[Any]) -> pa.Array:
    if kind in ("null", "bool"):
        flags = b"\1" * len(cells) if kind == "null" else bytes(cells)
        return array_of(flags, pa.uint8()).cast(pa.bool_())
    if VALUES_IN[kind] != "blobs":
        return array_of(pack(cells, LANE_TYPES[kind]), LANE_TYPES[kind])
    # Arrow finds the cells' ends in half the time that it takes to measure each cell, unless one holds a NUL.
    joined = "\0".join(cells).encode() if kind == "text" else b"\0".join(cells)
    pieces = pc.split_pattern(blob_array(_lengths([joined]), joined), "\0", max_splits=len(cells)).values
    if len(pieces) == len(cells):
        return pieces.view(LANE_TYPES[kind])
    blobs = list(map(str.encode, cells)) if kind == "text" else cells
    return blob_array(_lengths(blobs), b"".join(blobs)).view(LANE_TYPES[kind])


def _end_to_end(lists: Iterable[list[Any]]) -> list[Any]:
    """Three times as fast as `itertools.chain`."""
    return reduce(iadd, lists, [])


def _lengths(sized: Iterable[Any]) -> bytes:
    return pack(list(map(len, sized)), pa.int32())
