"""Every operation in the log, by checkpoint, with what became of it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from oplog.log.checkpoints import Checkpoints, LoggedCheckpoint
from oplog.log.lines import Lines
from oplog.log.reader import Log

OperationOutcome = Literal["applied", "never checkpointed", "set aside", "taken back"]


class Outcomes:
    def __init__(self, lines: Lines) -> None:
        rewinds = [span for span in lines.spans if span.kind == "rewind"]
        self._lines = lines
        self._removed = [lines.line(span.left).without(lines.line(span.parent)) for span in rewinds]
        self._current = [lines.line(lines.head(name)) for name in {span.state_file for span in rewinds}]

    def of(self, number: int) -> OperationOutcome:
        if not number:
            return "never checkpointed"
        if self._lines.is_set_aside(number):
            return "set aside"
        is_removed = any(number in line for line in self._removed)
        return "taken back" if is_removed and not any(number in line for line in self._current) else "applied"


def by_outcome(log: Log, segment: int | None = None) -> Iterator[tuple[OperationOutcome, list[LoggedCheckpoint]]]:
    """Each run's checkpoints, in groups of those that came to the same end."""
    outcomes, checkpoints = Outcomes(log.lines), Checkpoints(log, segment or log.first_segment, with_unfinished=True)
    for (run, outcome), group in groupby(checkpoints, lambda c: (c.opening.run, outcomes.of(c.number))):
        if run:
            yield outcome, list(group)
