"""The log's runs and their checkpoints, from its control records alone."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Literal

import msgspec
from msgspec.structs import replace

from oplog.errors import OplogError
from oplog.log import records
from oplog.log.reader import Cursor, Log
from oplog.log.records import CallRefused, Finding
from oplog.masking import Mask
from oplog.model import State
from oplog.words import shortened

Ending = Literal["succeeded", "failed", "interrupted", "killed", "running"]
_REFUSALS_KEPT_MAX = 20


class CheckpointSummary(msgspec.Struct):
    number: int
    time: datetime
    counts: dict[str, int]
    state: State
    state_changed: bool
    closing: bool
    set_aside: bool

    @property
    def remarks(self) -> str:
        """What follows its number in a list."""
        flags = {"closing": self.closing, "set aside": self.set_aside}
        return "".join(f" ({remark})" for remark, applies in flags.items() if applies)

    @property
    def rows(self) -> int:
        return records.Counts(**self.counts).rows


class RunSummary(msgspec.Struct):
    """`counts` of a run that did not end are those of its checkpoints. `committed` is the destination's last word."""

    run: int
    outcome: Ending
    started: datetime | None  # None if its start was pruned.
    last_heard: datetime
    destination: str
    starting_state: State
    counts: dict[str, int]
    checkpoints: list[CheckpointSummary] = []
    committed: int = 0
    error: str = ""
    traceback: str = ""
    location: str = ""
    row: str | None = None
    warnings: list[str] = []
    refused_calls: list[CallRefused] = []
    findings: list[Finding] = []
    state_file: str = ""
    parent: int = 0  # The checkpoint that it began from.
    line: int | None = None  # None if it left no checkpoint on any.


def as_time(time_us: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(microseconds=time_us)


def runs(log: Log, is_running: bool, mask: Mask, from_segment: int | None = None) -> Iterator[RunSummary]:
    """Their states are masked."""
    cursor = Cursor(log, from_segment or log.first_segment, with_tail=True)
    spans, numbers = {span.run: span for span in log.lines.spans}, log.lines.numbered()
    entry: RunSummary | None = None
    state = _State(mask)
    for frame, record in cursor:
        time, run = as_time(frame.header.time_us), cursor.ledger.opening
        if isinstance(record, records.Checkpoint | records.RunStarted) and record.secrets:  # It may be new to `mask`.
            mask.recall(record.secrets, log.lines.log_id)
        if isinstance(record, records.SetAside) and entry:  # The next run may be the one to write that.
            _enter(entry, record, log, state)
        if isinstance(record, records.Ledger | records.SetAside) or run is None or not run.run:
            continue
        if entry is None or entry.run != run.run:
            if entry:
                yield entry
            span = spans.get(run.run)
            state.move_to(run.state)
            entry = RunSummary(
                run=run.run,
                outcome="killed",
                started=time if isinstance(record, records.RunStarted) else None,
                last_heard=time,
                destination=run.destination,
                starting_state=state.shown,
                counts=msgspec.structs.asdict(records.Counts()),
                state_file=run.state_file,
                parent=span.parent if span else run.parent,
                line=numbers.get(span.first) if span and log.lines.last_standing(span) else None,
            )
        entry.last_heard = time
        _enter(entry, record, log, state)
    if entry:
        if entry.outcome == "killed" and is_running:
            entry.outcome = "running"
        yield entry


def find_run(
    log: Log, number: int | None, is_running: bool, state_file: str | None, mask: Mask
) -> tuple[RunSummary, int]:
    """The run, by default the last, and the segment where it starts. Reads no other run's segments."""
    last = log.last_run
    if number is None:
        own = (span.run for span in log.lines.spans if span.state_file == state_file)
        number = last if state_file is None else max(own)

    def run_before(segment: int) -> int:
        return log.opening_ledger(segment).last_run

    segments = range(log.first_segment, log.last_segment + 1)
    segment = segments[max(bisect_left(segments, number, key=run_before) - 1, 0)]
    for entry in runs(log, is_running, mask, segment) if 0 < number <= last else ():
        if entry.run == number:
            return entry, segment
        if entry.run > number:
            break
    first = next((entry.run for entry in runs(log, is_running, mask)), None)
    if first:
        valid = f"The runs are {first} to {last}"
    else:
        valid = "It holds no run, since they were pruned" if last else "It holds no run"
    raise OplogError(f"there is no run {number or 1} in the log. {valid}.")


class _State:
    """The latest state. Whether it changed is told from the exact one, since a secret may be all that did."""

    def __init__(self, mask: Mask) -> None:
        self.shown: State = {}
        self._exact: State = {}
        self._mask = mask

    def move_to(self, text: bytes | None) -> bool:
        """False if that is no change."""
        if not text or (exact := json.loads(text)) == self._exact:
            return False
        self._exact, self.shown = exact, self._mask.state(exact)
        return True


def _enter(entry: RunSummary, record: records.Record | None, log: Log, state: _State) -> None:
    match record:
        case records.Checkpoint():
            has_changed = state.move_to(record.state)
            counts = msgspec.structs.asdict(record.counts)
            is_aside = log.lines.is_set_aside(record.number)
            entry.checkpoints.append(
                CheckpointSummary(
                    record.number, entry.last_heard, counts, state.shown, has_changed, record.closing, is_aside
                )
            )
            entry.counts = {name: count + counts[name] for name, count in entry.counts.items()}
        case records.Warned():
            entry.warnings.append(record.message)
        case CallRefused() if len(entry.refused_calls) < _REFUSALS_KEPT_MAX:
            entry.refused_calls.append(record)
        case records.FindingsNoted():
            # Release 0.1 logged the example of this finding unmasked.
            entry.findings = [
                replace(finding, example=shortened(json.dumps(state.shown)))
                if finding.kind == "state_never_moves"
                else finding
                for finding in record.findings
            ]
        case records.SetAside():
            entry.error, entry.row = entry.error or record.reason, record.row
        case records.RunEnded():
            entry.outcome, entry.counts = record.outcome, msgspec.structs.asdict(record.counts)
            entry.committed, entry.row = record.committed, record.row
            entry.error, entry.traceback, entry.location = record.error, record.traceback, record.location
