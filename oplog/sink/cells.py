"""Checked values, and checked rows as they wait for a frame.

A cell is immutable or ours alone, and its Python type says what kind it is. Declared dates, times and decimals are
checked text.

Rows wait end to end in one list, which any thread can extend without a lock. Each row starts with a `Head`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Cell = bool | int | float | str | bytes | bytearray | None
Cells = Sequence[Any]
# What a cell is charged against the buffer's room, besides its text or bytes.
CELL_BYTES = 8
# In a uniform row, it stands for a column that the row leaves out, which is not the same as None.
ABSENT = object()


KIND_OF_CELL: dict[type, str] = {
    type(None): "null",
    bool: "bool",
    int: "int",
    float: "float",
    str: "text",
    bytes: "json",
    bytearray: "binary",
}


@dataclass(frozen=True, eq=False, slots=True)
class Head:
    """`layout` is a layout's number, and `width` is how many items the row has, with the head.

    Most rows have four tuples after their head: the tags, integers, floats and blobs of `oplog.log.cells`. A uniform
    row has one item for each of its head's `tags`: a cell of that kind, None, or ABSENT.
    """

    layout: int
    width: int = 5
    tags: tuple[int, ...] | None = None


def rows_in(cells: Cells) -> Iterator[Cells]:
    start = 0
    while start < len(cells):
        yield cells[start : (start := start + cells[start].width)]


def shared_head(cells: Cells) -> Head | None:
    """The head, if every row has the same one."""
    heads = cells[:: cells[0].width]
    return heads[0] if heads.count(heads[0]) == len(heads) else None
