"""Checked rows as they wait for a frame: end to end in one list, each a `Head` and then its cells.

An object for each row would cost more to keep and to take apart, and would keep the garbage collector busy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Cells = Sequence[Any]


@dataclass(frozen=True, eq=False, slots=True)
class Head:
    """`width` counts the head too. A sparse row has one dict of cells; any other, a cell for each leading column."""

    layout: int
    width: int
    is_sparse: bool = False


def rows_in(cells: Cells) -> Iterator[Cells]:
    start = 0
    while start < len(cells):
        yield cells[start : (start := start + cells[start].width)]


def shared_head(cells: Cells) -> Head | None:
    """The head, if every row has the same one."""
    heads = cells[:: cells[0].width]
    return heads[0] if heads.count(heads[0]) == len(heads) else None
