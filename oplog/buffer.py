"""Holds checked rows until there are enough for frames, in the order that they were emitted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from oplog.lanes import EncodedRows, encode
from oplog.layout import Layout
from oplog.limits import ROW_BYTES_MAX
from oplog.model import Declaration, RowOperation, SourceTable
from oplog.row_compiler import Cells
from oplog.transposing import lanes_of, seq_lane


class Buffer:
    """Any thread may append to `rows`, which is atomic and so needs no lock. All else is under the sink's lock."""

    def __init__(self, declarations: Iterable[Declaration]) -> None:
        self.rows: list[Cells] = []
        self.last_seq = 0
        self.declared = {declaration.table: declaration.columns for declaration in declarations}
        self._layouts: list[Layout] = []

    def new_layout(self, table: SourceTable, operation: RowOperation) -> Layout:
        self._layouts.append(Layout(len(self._layouts), table, operation, self.declared.get(table, {})))
        return self._layouts[-1]

    def next_seqs(self, count: int) -> range:
        self.last_seq += count
        return range(self.last_seq - count + 1, self.last_seq + 1)

    def drain(self) -> Iterator[EncodedRows]:
        rows = self.rows[:]
        del self.rows[: len(rows)]
        for number, seqs, own_rows in _by_layout(rows, self.next_seqs(len(rows))):
            yield from _frames(self._layouts[number], seqs, own_rows)


def _frames(layout: Layout, seqs: Sequence[int], rows: list[Cells]) -> Iterator[EncodedRows]:
    encoded = encode(layout.table, layout.operation, seq_lane(seqs), lanes_of(layout.columns, rows))
    if len(encoded.payload) <= ROW_BYTES_MAX or len(rows) == 1:
        yield encoded
    else:  # Several threads each added a huge row before one of them could flush.
        half = len(rows) // 2
        yield from _frames(layout, seqs[:half], rows[:half])
        yield from _frames(layout, seqs[half:], rows[half:])


def _by_layout(rows: list[Cells], seqs: range) -> Iterator[tuple[int, Sequence[int], list[Cells]]]:
    numbers = list(map(itemgetter(0), rows))
    if rows and numbers.count(numbers[0]) == len(rows):
        yield numbers[0], seqs, rows
        return
    seqs_by_layout = defaultdict(list)
    for seq, number in zip(seqs, numbers, strict=True):
        seqs_by_layout[number].append(seq)
    for number, own_seqs in seqs_by_layout.items():
        yield number, own_seqs, [rows[seq - seqs.start] for seq in own_seqs]
