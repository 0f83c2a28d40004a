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
from oplog.log.ledger import last_standing, pending_truncates
from oplog.log.reader import Log
from oplog.log.records import CallRefused, Finding
from oplog.model import State
from oplog.words import counted
from replay.load.known import known_destinations
from replay.postmortem.stretches import Stretch, stretches
from replay.postmortem.timeline import Ending, RunSummary, find_run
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


def explain_run(log: Log, project: Project | None, number: int | None) -> Explanation:
    entry, segment = find_run(log, number, project is not None and project.is_running)
    noted = (known.checkpoint for known in known_destinations(log) if known.label == entry.destination)
    reached = max(entry.committed, *noted, 0)
    standing = [checkpoint for checkpoint in entry.checkpoints if not checkpoint.set_aside]
    committed = [checkpoint for checkpoint in standing if checkpoint.number <= reached]
    waiting = [checkpoint.number for checkpoint in standing if checkpoint.number > reached]
    own = takewhile(lambda stretch: stretch.run.run <= entry.run, stretches(log, segment))
    unapplied = (
        [] if entry.outcome == "succeeded" else [s for s in own if s.run.run == entry.run and s.outcome != "applied"]
    )
    counts, last_operations = _unapplied(unapplied)
    next_run, next_state = _next_run(log, project, entry, waiting)
    return Explanation(
        entry.run,
        entry.outcome,
        entry.started,
        entry.last_heard,
        entry.destination,
        entry.counts,
        entry.error,
        entry.location,
        entry.traceback,
        json.loads(entry.row) if entry.row else None,
        committed[-1].number if committed else last_standing(log.opening_ledger(segment)),
        committed[-1].state if committed else entry.starting_state,
        waiting,
        [checkpoint.number for checkpoint in entry.checkpoints if checkpoint.set_aside],
        counts,
        last_operations,
        entry.warnings,
        entry.refused_calls,
        entry.findings,
        next_run,
        next_state,
    )


def _unapplied(unapplied: Sequence[Stretch]) -> tuple[dict[str, dict[str, int]], list[UnappliedOperation]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    last: list[UnappliedOperation] = []
    for table, operation, count, operations in _in_bulk(unapplied):
        counts[table][operation] += count
        last = sorted(last + operations, key=lambda operation: operation.seq)[-_LAST_OPERATIONS:]
    return {table: dict(by_operation) for table, by_operation in sorted(counts.items())}, last


def _in_bulk(unapplied: Sequence[Stretch]) -> Iterator[tuple[str, str, int, list[UnappliedOperation]]]:
    for truncate, _ in (truncate for stretch in unapplied for truncate in stretch.operations.truncates):
        table = str(truncate.table)
        yield (
            table,
            "truncate",
            1,
            [UnappliedOperation(truncate.seq, "truncate", table, {"deferred": truncate.deferred})],
        )
    if any(stretch.operations.rows for stretch in unapplied):
        # Arrow is slow to import, and a run that left nothing behind does not need it.
        from replay.fold.blocks import row_as_json
        from replay.postmortem.operations import blocks_of

        for block in blocks_of(unapplied):
            table, places = str(block.table), range(len(block))[-_LAST_OPERATIONS:]
            rows = [(block.seq[place].as_py(), json.loads(row_as_json(block, place))) for place in places]
            last = [UnappliedOperation(seq, block.operation, table, row) for seq, row in rows]
            yield table, block.operation, len(block), last


def _next_run(log: Log, project: Project | None, entry: RunSummary, waiting: list[int]) -> tuple[str, State | None]:
    if entry.run < log.last_run:
        return f"This is not the last run: run {entry.run + 1} came after it.", None
    if entry.outcome == "running" or log.ledger.run is None:
        return "It is still running, and a second run would be refused.", None
    standing = [checkpoint for checkpoint in entry.checkpoints if not checkpoint.set_aside]
    state, origin = standing[-1].state if standing else entry.starting_state, ""
    if project:
        file = StateFile(project, log.ledger.run.state_file, log.id)
        with suppress(OplogError):
            if file.is_edited and (edited := file.read() or {}) != state:
                state, origin = edited, f", since {log.ledger.run.state_file} was changed by hand"
    steps = [f"load {counted(len(waiting), 'waiting checkpoint')} from the log"] if waiting else []
    steps.append(f"call the connector with the state below{origin}")
    if entry.outcome != "succeeded":
        steps[-1] += ", so that what was never applied is fetched again"
    if tables := sorted({str(truncate.table) for truncate in pending_truncates(log.ledger)}):
        steps.append(f"finish the deferred truncate of {', '.join(tables)} if it succeeds")
    return f"The next run will {', then '.join(steps)}.", state
