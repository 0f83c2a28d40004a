"""Holds checked rows until there are enough for frames, in the order that they were emitted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from oplog.log.lanes import EncodedRows, encode
from oplog.model import ROW_BYTES_MAX, Declaration, RowOperation, SourceTable
from oplog.sink.cells import Cells, rows_in, shared_head
from oplog.sink.layout import Layout
from oplog.sink.transposing import lanes_of, seq_lane


class Buffer:
    """Any thread may extend `cells` by a row, which is atomic and needs no lock. All else is under the sink's lock."""

    def __init__(self, declarations: Iterable[Declaration]) -> None:
        self.cells: list[Any] = []
        self.last_seq = 0
        self.declared = {declaration.table: declaration.columns for declaration in declarations}
        self._layouts: list[Layout] = []

    @property
    def row_count(self) -> int:
        return sum(1 for _ in rows_in(self.cells[:]))

    def new_layout(self, table: SourceTable, operation: RowOperation) -> Layout:
        self._layouts.append(Layout(len(self._layouts), table, operation, self.declared.get(table, {})))
        return self._layouts[-1]

    def next_seqs(self, count: int) -> range:
        self.last_seq += count
        return range(self.last_seq - count + 1, self.last_seq + 1)

    def drain(self) -> Iterator[EncodedRows]:
        cells = self.cells[:]
        del self.cells[: len(cells)]
        if cells and (head := shared_head(cells)):
            yield from _frames(self._layouts[head.layout], self.next_seqs(len(cells) // head.width), cells)
            return
        by_layout: dict[int, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for row in rows_in(cells):
            self.last_seq += 1
            seqs, own_cells = by_layout[row[0].layout]
            seqs.append(self.last_seq)
            own_cells += row
        for number, (seqs, own_cells) in by_layout.items():
            yield from _frames(self._layouts[number], seqs, own_cells)


def _frames(layout: Layout, seqs: Sequence[int], cells: Cells) -> Iterator[EncodedRows]:
    encoded = encode(layout.table, layout.operation, seq_lane(seqs), lanes_of(layout.columns, cells, len(seqs)))
    if len(encoded.payload) <= ROW_BYTES_MAX or len(seqs) == 1:
        yield encoded
    else:  # Several threads each added a huge row before one of them could flush.
        half = len(seqs) // 2
        middle = sum(map(len, islice(rows_in(cells), half)))
        yield from _frames(layout, seqs[:half], cells[:middle])
        yield from _frames(layout, seqs[half:], cells[middle:])
