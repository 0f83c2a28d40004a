"""Every operation in the log, with what became of it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from oplog.log.checkpoints import Emitted
from oplog.log.ledger import is_set_aside
from oplog.log.reader import Cursor, Log
from oplog.log.records import Checkpoint, RunStarted

OperationOutcome = Literal["applied", "never checkpointed", "set aside"]


class Stretch(NamedTuple):
    """The operations up to one checkpoint, or those after a run's last."""

    run: RunStarted
    checkpoint: Checkpoint | None
    outcome: OperationOutcome
    operations: Emitted

    @property
    def number(self) -> int:
        return self.checkpoint.number if self.checkpoint else 0


def stretches(log: Log, from_segment: int | None = None) -> Iterator[Stretch]:
    cursor = Cursor(log, from_segment or log.first_segment, with_tail=True)
    run, operations = None, Emitted()
    for frame, record in cursor:
        if isinstance(record, Checkpoint) and run:
            yield Stretch(
                run, record, "set aside" if is_set_aside(log.ledger, record.number) else "applied", operations
            )
            operations = Emitted()
        elif isinstance(record, RunStarted) and run:
            yield Stretch(run, None, "never checkpointed", operations)
            operations = Emitted()
        else:
            operations.add(frame, record)
        run = cursor.ledger.run
    if run:
        yield Stretch(run, None, "never checkpointed", operations)
