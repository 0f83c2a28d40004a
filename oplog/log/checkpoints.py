"""The log as a series of checkpoints, each with the operations that it commits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from oplog.log.format import Kind
from oplog.log.lines import Line
from oplog.log.reader import Cursor, Log
from oplog.log.records import Checkpoint, Counts, Opening, Truncate, Uploaded
from oplog.log.segment import Frame
from oplog.model import ColumnType, Position, TableName


@dataclass(slots=True)
class Emitted:
    """What lies between two checkpoints. The frames of rows and files are not read yet."""

    rows: list[Frame] = field(default_factory=list)
    truncates: list[tuple[Truncate, int]] = field(default_factory=list)  # Each with its time.
    uploads: list[tuple[Uploaded, list[Frame]]] = field(default_factory=list)
    _chunks: list[Frame] = field(default_factory=list)

    def add(self, frame: Frame, record: object) -> None:
        if frame.header.kind == Kind.ROWS:
            self.rows.append(frame)
        elif frame.header.kind == Kind.FILE_CHUNK:
            self._chunks.append(frame)
        elif isinstance(record, Truncate):
            self.truncates.append((record, frame.header.time_us))
        elif isinstance(record, Uploaded):
            self.uploads.append((record, self._chunks[len(self._chunks) - record.chunks :]))
            self._chunks = []


@dataclass(slots=True)
class LoggedCheckpoint:
    """With the number 0, it stands for the operations of a run that no checkpoint followed."""

    opening: Opening
    record: Checkpoint
    position: Position
    time_us: int
    operations: Emitted
    # Only a step of a base has these: the columns and the key that tables must have after it.
    shapes: Mapping[TableName, tuple[dict[str, ColumnType], tuple[str, ...]]] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return self.record.number

    @property
    def size_bytes(self) -> int:
        """Roughly what it takes in memory while it is folded."""
        return self.record.row_bytes + len(self.record.state or b"")


class Checkpoints:
    """The checkpoints from a segment's start on, of whichever line. Iterating again goes on, to the log's new end."""

    def __init__(self, log: Log, segment: int, *, after: int = 0, with_unfinished: bool = False) -> None:
        """`with_unfinished` adds each run's last operations, durable or not, as a checkpoint with the number 0."""
        self._log = log
        self._after = after
        self._with_unfinished = with_unfinished
        self._cursor = Cursor(log, segment, with_tail=with_unfinished)
        self._opening: Opening | None = None
        self._operations = Emitted()

    def __iter__(self) -> Iterator[LoggedCheckpoint]:
        self._log.refresh()
        for frame, record in self._cursor:
            ledger = self._cursor.ledger
            if isinstance(record, Checkpoint):
                operations, self._operations = self._operations, Emitted()
                if record.number > self._after and ledger.opening:
                    yield LoggedCheckpoint(ledger.opening, record, ledger.position, frame.header.time_us, operations)
            elif isinstance(record, Opening):
                yield from self._unfinished()
            else:
                self._operations.add(frame, record)
            self._opening = ledger.opening or self._opening
        if self._with_unfinished:
            yield from self._unfinished()

    def _unfinished(self) -> Iterator[LoggedCheckpoint]:
        operations, self._operations = self._operations, Emitted()
        if self._with_unfinished and self._opening and (operations.rows or operations.truncates):
            yield LoggedCheckpoint(self._opening, Checkpoint(0, None, Counts(), 0), Position(), 0, operations)


def checkpoints_after(log: Log, number: int) -> Checkpoints:
    return Checkpoints(log, log.segment_after(number), after=number)


def checkpoints_on(log: Log, line: Line) -> Iterator[LoggedCheckpoint]:
    """Those of the line's checkpoints that are not pruned."""
    reached = None
    following: Iterator[LoggedCheckpoint] = iter(())
    for _, first, last in line.after(log.pruned_to).parts:
        if reached != first - 1:
            following = iter(checkpoints_after(log, first - 1))
        for checkpoint in following:
            yield checkpoint
            if (reached := checkpoint.number) == last:
                break
