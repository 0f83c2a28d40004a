"""The log's runs and their checkpoints, from its control records alone."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Literal

import msgspec

from oplog.errors import OplogError
from oplog.log import records
from oplog.log.ledger import is_set_aside
from oplog.log.reader import Cursor, Log
from oplog.log.records import CallRefused, Finding
from oplog.model import State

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


def as_time(time_us: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(microseconds=time_us)


def runs(log: Log, is_running: bool, from_segment: int | None = None) -> Iterator[RunSummary]:
    cursor = Cursor(log, from_segment or log.first_segment, with_tail=True)
    entry: RunSummary | None = None
    for frame, record in cursor:
        time, run = as_time(frame.header.time_us), cursor.ledger.run
        is_start = isinstance(record, records.RunStarted)
        if isinstance(record, records.Ledger) or run is None:
            continue
        if entry is None or is_start:
            if entry:
                yield entry
            counts = msgspec.structs.asdict(records.Counts())
            entry = RunSummary(
                run.run, "killed", time if is_start else None, time, run.destination, json.loads(run.state), counts
            )
        if not isinstance(record, records.SetAside):  # The next run may be the one to write that.
            entry.last_heard = time
        _enter(entry, record, log)
    if entry:
        if entry.outcome == "killed" and is_running:
            entry.outcome = "running"
        yield entry


def find_run(log: Log, number: int | None, is_running: bool) -> tuple[RunSummary, int]:
    """The run, by default the last, and the segment where it starts. Reads no other run's segments."""
    last = log.last_run
    number = last if number is None else number

    def run_before(segment: int) -> int:
        run = log.opening_ledger(segment).run
        return run.run if run else 0

    segments = range(log.first_segment, log.last_segment + 1)
    segment = segments[max(bisect_left(segments, number, key=run_before) - 1, 0)]
    for entry in runs(log, is_running, segment) if 0 < number <= last else ():
        if entry.run == number:
            return entry, segment
        if entry.run > number:
            break
    first = next((entry.run for entry in runs(log, is_running)), None)
    if first:
        valid = f"The runs are {first} to {last}"
    else:
        valid = "It holds no run, since they were pruned" if last else "It holds no run"
    raise OplogError(f"there is no run {number or 1} in the log. {valid}.")


def _enter(entry: RunSummary, record: records.Record | None, log: Log) -> None:
    match record:
        case records.Checkpoint():
            before = entry.checkpoints[-1].state if entry.checkpoints else entry.starting_state
            state = json.loads(record.state) if record.state else before
            counts = msgspec.structs.asdict(record.counts)
            is_aside = is_set_aside(log.ledger, record.number)
            entry.checkpoints.append(
                CheckpointSummary(
                    record.number, entry.last_heard, counts, state, state != before, record.closing, is_aside
                )
            )
            entry.counts = {name: count + counts[name] for name, count in entry.counts.items()}
        case records.Warned():
            entry.warnings.append(record.message)
        case CallRefused() if len(entry.refused_calls) < _REFUSALS_KEPT_MAX:
            entry.refused_calls.append(record)
        case records.FindingsNoted():
            entry.findings = record.findings
        case records.SetAside():
            entry.error, entry.row = entry.error or record.reason, record.row
        case records.RunEnded():
            entry.outcome, entry.counts = record.outcome, msgspec.structs.asdict(record.counts)
            entry.committed, entry.row = record.committed, record.row
            entry.error, entry.traceback, entry.location = record.error, record.traceback, record.location
