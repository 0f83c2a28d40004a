"""The log as a series of checkpoints, each with the operations that it commits."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from oplog.log.format import Kind
from oplog.log.reader import Cursor, Log
from oplog.log.records import Checkpoint, Ledger, RunStarted, Truncate, Uploaded
from oplog.log.segment import Frame
from oplog.model import Position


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
    run: RunStarted
    record: Checkpoint
    position: Position
    time_us: int
    operations: Emitted

    @property
    def number(self) -> int:
        return self.record.number

    @property
    def size_bytes(self) -> int:
        """Roughly what it takes in memory while it is folded."""
        return self.record.row_bytes + len(self.record.state or b"")

    @property
    def changes_rows(self) -> bool:
        return bool(self.operations.rows or self.operations.truncates or self.record.deferred_truncates)


class Checkpoints:
    """The durable checkpoints after `after`, set aside or not. After `Log.refresh`, iterating again goes on."""

    def __init__(self, log: Log, after: int) -> None:
        self._after = after
        self._cursor = Cursor(log, log.segment_after(after))
        self._operations = Emitted()

    def __iter__(self) -> Iterator[LoggedCheckpoint]:
        for frame, record in self._cursor:
            if isinstance(record, Checkpoint):
                ledger, operations, self._operations = self._cursor.ledger, self._operations, Emitted()
                if record.number > self._after and ledger.run:
                    yield LoggedCheckpoint(ledger.run, record, ledger.position, frame.header.time_us, operations)
            elif isinstance(record, RunStarted | Ledger):
                self._operations = Emitted()
            else:
                self._operations.add(frame, record)


def position_at(log: Log, checkpoint: int) -> Position | None:
    """None if the log does not have it, or no longer."""
    if checkpoint == log.ledger.position.number:
        return log.ledger.position
    cursor = Cursor(log, log.segment_after(checkpoint))
    for _ in cursor:
        if cursor.ledger.position.number >= checkpoint:
            break
    return cursor.ledger.position if cursor.ledger.position.number == checkpoint else None
