"""Rows as a list of their cells, which is how most frames hold them.

Lanes cost something for each column of each frame, and most connectors send small pages of wide rows with gaps. Cells
cost only for each value that is there. A reader turns the cells of many frames into lanes at once.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from oplog.arrow import inverse_permutation

# Each kind of cell, with the type of its lane. A kind's number in the log is its place here, so the order is fixed.
LANE_TYPES = {
    "null": pa.bool_(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "json": pa.string(),
    "binary": pa.binary(),
}
KINDS = list(LANE_TYPES)
# The list of a body that holds the values of each kind. The list of nulls is not stored.
VALUES_IN = {
    "null": "nulls",
    "bool": "integers",
    "int": "integers",
    "float": "floats",
    "text": "blobs",
    "json": "blobs",
    "binary": "blobs",
}
_BYTES_A_COLUMN = 8
_STRUCT_CODES = {pa.int32(): "i", pa.int64(): "q", pa.float64(): "d"}


def tag_of(column: int, kind: str) -> int:
    """A cell's tag says which column it is in, and what kind of value it has."""
    return column * len(KINDS) + KINDS.index(kind)


def column_and_kind(tag: int) -> tuple[int, str]:
    return tag // len(KINDS), KINDS[tag % len(KINDS)]


class Body(msgspec.Struct, array_like=True, frozen=True):
    """`names` is MessagePack. The other fields are packed numbers, but for `blobs`, which are end to end."""

    names: bytes
    seqs: bytes
    cells_in_row: bytes
    tags: bytes
    integers: bytes
    floats: bytes
    blob_lengths: bytes
    blobs: bytes

    @property
    def columns(self) -> list[str]:
        return _decode_names(self.names)

    @property
    def row_count(self) -> int:
        return len(self.seqs) // 8

    @property
    def size_bytes(self) -> int:
        """About what it takes as lanes, where every row has a place in every column."""
        return len(self.blobs) + self.row_count * _BYTES_A_COLUMN * (1 + len(self.columns))

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: pa.Buffer) -> "Body":
        return msgspec.msgpack.decode(data, type=cls)


def pack(numbers: Sequence[float], arrow_type: pa.DataType) -> bytes:
    return struct.Struct(f"<{len(numbers)}{_STRUCT_CODES[arrow_type]}").pack(*numbers)


def array_of(packed: bytes, arrow_type: pa.DataType) -> pa.Array:
    """`pyarrow.array` would import pandas, which doubles the time of a short run."""
    return pa.Array.from_buffers(arrow_type, len(packed) // arrow_type.byte_width, [None, pa.py_buffer(packed)])


def blob_array(lengths: bytes, blobs: bytes) -> pa.Array:
    offsets = _offsets(lengths)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, offsets.buffers()[1], pa.py_buffer(blobs)])


def to_lanes(bodies: Sequence[Body]) -> tuple[pa.Array, dict[str, pa.Array]]:
    """The seqs of these rows, and their lanes in the order of their columns.

    The lanes of one kind are made as one long array, which has a slot for each row of each lane, and are then cut
    apart. So the calls into Arrow are few, however many columns there are.
    """

    def joined(field: str) -> bytes:
        return b"".join([getattr(body, field) for body in bodies])

    seq = array_of(joined("seqs"), pa.int64())
    names, lane_of_cell = _number_lanes(bodies)
    row_of_cell = pc.list_parent_indices(pa.ListArray.from_arrays(_offsets(joined("cells_in_row")), lane_of_cell))
    values_in = {
        "integers": array_of(joined("integers"), pa.int64()),
        "floats": array_of(joined("floats"), pa.float64()),
        "blobs": blob_array(joined("blob_lengths"), joined("blobs")),
    }
    values_in["nulls"] = pa.nulls(len(lane_of_cell) - sum(map(len, values_in.values())))

    # The kinds that share a list of values share one range of slots too.
    kinds = [name.partition(":")[0] for name in names]
    first_slots, slot_counts = [0] * len(names), dict.fromkeys(values_in, 0)
    lanes_by_kind = [(kind, [lane for lane, own in enumerate(kinds) if own == kind]) for kind in set(kinds)]
    for kind, own_lanes in lanes_by_kind:
        for lane in own_lanes:
            first_slots[lane] = slot_counts[VALUES_IN[kind]]
            slot_counts[VALUES_IN[kind]] += len(seq)

    # The sort is stable, so it puts the cells in the order of the lists of values.
    list_of_cell = _integers([list(values_in).index(VALUES_IN[kind]) for kind in kinds]).take(lane_of_cell)
    slots = pc.add(_integers(first_slots).take(lane_of_cell), row_of_cell).take(pc.array_sort_indices(list_of_cell))
    value_in_slot = {}
    for name, values in values_in.items():
        if len(values):
            value_in_slot[name] = inverse_permutation(slots[: len(values)], slot_counts[name])
            slots = slots[len(values) :]

    lanes = dict.fromkeys(names)
    for kind, own_lanes in lanes_by_kind:
        indices = value_in_slot[VALUES_IN[kind]].slice(first_slots[own_lanes[0]], len(own_lanes) * len(seq))
        end_to_end = _gathered(values_in[VALUES_IN[kind]], indices, kind)
        for order, lane in enumerate(own_lanes):
            lanes[names[lane]] = end_to_end.slice(order * len(seq), len(seq))
    return seq, lanes


def _number_lanes(bodies: Sequence[Body]) -> tuple[list[str], pa.Array]:
    """The names of the lanes, and each cell's place among them. Frames may number their columns differently."""
    numbers: dict[str, int] = {}
    parts: list[pa.Array] = []
    for names, alike in groupby(bodies, lambda body: body.names):
        columns = _decode_names(names)
        tags = array_of(b"".join([body.tags for body in alike]), pa.int32()).dictionary_encode()
        distinct = tags.dictionary.to_pylist()
        lane_of_tag = {}
        for tag in sorted(distinct):
            column, kind = column_and_kind(tag)
            lane_of_tag[tag] = numbers.setdefault(f"{kind}:{columns[column]}", len(numbers))
        parts.append(array_of(pack([lane_of_tag[tag] for tag in distinct], pa.int32()), pa.int32()).take(tags.indices))
    return list(numbers), pa.concat_arrays(parts)


def _gathered(values: pa.Array, indices: pa.Array, kind: str) -> pa.Array:
    if kind == "null":  # This lane is true wherever it is valid.
        is_null = indices.is_valid()
        bits = is_null.buffers()[1]
        return pa.Array.from_buffers(pa.bool_(), len(is_null), [bits, bits], offset=is_null.offset)
    taken = values.take(indices)
    return taken.cast(pa.bool_()) if kind == "bool" else taken.view(LANE_TYPES[kind])


def _integers(numbers: Sequence[int]) -> pa.Array:
    return array_of(pack(numbers, pa.int64()), pa.int64())


def _offsets(lengths: bytes) -> pa.Array:
    return pc.cumulative_sum_checked(array_of(bytes(4) + lengths, pa.int32()))


@lru_cache(maxsize=256)
def _decode_names(names: bytes) -> list[str]:
    return msgspec.msgpack.decode(names, type=list[str])
