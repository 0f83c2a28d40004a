"""How a run ended, what was kept, and what the next run will do."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import Any

import msgspec

from oplog.errors import OplogError
from oplog.log.checkpoints import LoggedCheckpoint
from oplog.log.reader import Log
from oplog.log.records import CallRefused, Finding
from oplog.masking import Mask
from oplog.model import State
from oplog.words import counted
from replay.load.known import read_note
from replay.load.states import pending_truncates
from replay.postmortem.outcomes import by_outcome
from replay.postmortem.timeline import CheckpointSummary, Ending, RunSummary, find_run
from state.project import Project
from state.state_file import StateFile

_LAST_OPERATIONS = 3


class UnappliedOperation(msgspec.Struct):
    seq: int
    op: str
    table: str
    data: Any


class Explanation(msgspec.Struct):
    """`checkpoint` is the last that the run's destination has of it, or the one before the run, and `state` is its.

    `waiting` are logged but not committed. `never_applied` counts, by table and operation, what no run will load.
    """

    run: int
    outcome: Ending
    started: datetime | None
    last_heard: datetime
    destination: str
    counts: dict[str, int]
    error: str
    location: str
    traceback: str
    offending_row: Any
    checkpoint: int
    state: State
    waiting: list[int]
    set_aside: list[int]
    never_applied: dict[str, dict[str, int]]
    last_operations: list[UnappliedOperation]
    warnings: list[str]
    refused_calls: list[CallRefused]
    findings: list[Finding]
    next_run: str
    next_state: State | None
    state_file: str = ""
    parent: int = 0
    line: int | None = None  # Only if the log has more than one.


def explain_run(
    log: Log, project: Project | None, number: int | None, state_file: str | None, mask: Mask
) -> Explanation:
    entry, segment = find_run(log, number, project is not None and project.is_running, state_file, mask)
    note = read_note(log, entry.destination)
    reached = max(entry.committed, note.checkpoint if note else 0, note.passed if note else 0)
    standing = [checkpoint for checkpoint in entry.checkpoints if not checkpoint.set_aside]
    committed = [checkpoint for checkpoint in standing if checkpoint.number <= reached]
    waiting = [checkpoint.number for checkpoint in standing if checkpoint.number > reached]
    counts, last_operations = _unapplied([] if entry.outcome == "succeeded" else _never_applied(log, entry, segment))
    next_run, next_state = _next_run(log, project, entry, waiting, mask)
    return Explanation(
        run=entry.run,
        outcome=entry.outcome,
        started=entry.started,
        last_heard=entry.last_heard,
        destination=entry.destination,
        counts=entry.counts,
        error=entry.error,
        location=entry.location,
        traceback=entry.traceback,
        offending_row=json.loads(entry.row) if entry.row else None,
        checkpoint=committed[-1].number if committed else entry.parent,
        state=committed[-1].state if committed else entry.starting_state,
        waiting=waiting,
        set_aside=[checkpoint.number for checkpoint in entry.checkpoints if checkpoint.set_aside],
        never_applied=counts,
        last_operations=last_operations,
        warnings=entry.warnings,
        refused_calls=entry.refused_calls,
        findings=entry.findings,
        next_run=next_run,
        next_state=next_state,
        state_file=entry.state_file,
        parent=entry.parent,
        line=entry.line if max(log.lines.numbered().values(), default=0) > 1 else None,
    )


def _never_applied(log: Log, entry: RunSummary, segment: int) -> list[LoggedCheckpoint]:
    groups = takewhile(lambda group: group[1][0].opening.run <= entry.run, by_outcome(log, segment))
    unapplied = (alike for outcome, alike in groups if outcome in ("never checkpointed", "set aside"))
    return [checkpoint for alike in unapplied for checkpoint in alike if checkpoint.opening.run == entry.run]


def _unapplied(unapplied: Sequence[LoggedCheckpoint]) -> tuple[dict[str, dict[str, int]], list[UnappliedOperation]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    last: list[UnappliedOperation] = []
    for table, operation, count, operations in _in_bulk(unapplied):
        counts[table][operation] += count
        last = sorted(last + operations, key=lambda operation: operation.seq)[-_LAST_OPERATIONS:]
    return {table: dict(by_operation) for table, by_operation in sorted(counts.items())}, last


def _in_bulk(unapplied: Sequence[LoggedCheckpoint]) -> Iterator[tuple[str, str, int, list[UnappliedOperation]]]:
    for truncate, _ in (truncate for checkpoint in unapplied for truncate in checkpoint.operations.truncates):
        table = str(truncate.table)
        yield (
            table,
            "truncate",
            1,
            [UnappliedOperation(truncate.seq, "truncate", table, {"deferred": truncate.deferred})],
        )
    if any(checkpoint.operations.rows for checkpoint in unapplied):
        # Arrow is slow to import, and a run that left nothing behind does not need it.
        from replay.fold.blocks import row_as_json
        from replay.postmortem.operations import blocks_of

        for block in blocks_of(unapplied):
            table, places = str(block.table), range(len(block))[-_LAST_OPERATIONS:]
            rows = [(block.seq[place].as_py(), json.loads(row_as_json(block, place))) for place in places]
            last = [UnappliedOperation(seq, block.operation, table, row) for seq, row in rows]
            yield table, block.operation, len(block), last


def _next_run(
    log: Log, project: Project | None, entry: RunSummary, waiting: list[int], mask: Mask
) -> tuple[str, State | None]:
    own = [span for span in log.lines.spans if span.state_file == entry.state_file]
    if later := [span.run for span in own if span.run > entry.run]:
        return f"This is not the last run: run {later[0]} came after it.", None
    if entry.outcome == "running":
        return "It is still running, and a second run would be refused.", None
    if own and own[-1].kind == "rewind" and any(span.run == entry.run for span in own):
        return f"It has since been rewound: the next run starts from checkpoint {own[-1].parent}.", None
    standing = [checkpoint for checkpoint in entry.checkpoints if not checkpoint.set_aside]
    state, origin = standing[-1].state if standing else entry.starting_state, ""
    if project:
        file = StateFile(project, entry.state_file, log.id)
        with suppress(OplogError):
            edited = (file.read() or {}) if file.is_edited else None
            if edited is not None and (mask.state(edited) != state or _differs_in_secret(log, edited, standing)):
                state, origin = mask.state(edited), f", since {entry.state_file} was changed by hand"
    steps = [f"load {counted(len(waiting), 'waiting checkpoint')} from the log"] if waiting else []
    steps.append(f"call the connector with the state below{origin}")
    if entry.outcome != "succeeded":
        steps[-1] += ", so that what was never applied is fetched again"
    pending = [] if origin else pending_truncates(log, log.lines.head(entry.state_file), entry.state_file)
    if tables := sorted({str(truncate.table or "every table") for truncate in pending}):
        steps.append(f"finish the deferred truncate of {', '.join(tables)} if it succeeds")
    return f"The next run will {', then '.join(steps)}.", state


def _differs_in_secret(log: Log, edited: State, standing: Sequence[CheckpointSummary]) -> bool:
    """The summaries' states are masked, but the log has a digest of each exact one."""
    span = log.lines.span_of(standing[-1].number) if standing else None
    return span is not None and span.state_digest_of(standing[-1].number) != log.lines.digest_of_state(edited)
