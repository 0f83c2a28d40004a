"""Every operation that touched one row."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from oplog.errors import OplogError, Unloadable
from oplog.log.checkpoints import LoggedCheckpoint
from oplog.log.lines import Line
from oplog.log.reader import Log
from oplog.model import DEFAULT_SCHEMA, ROW_ID, ColumnType, SourceTable, TableName
from oplog.words import listed
from replay.choices import choose_table, logged_naming, source_tables
from replay.fold.blocks import Block, read_blocks, row_as_json
from replay.fold.naming import name_block
from replay.load.reading import check_whole, redeclarations_on
from replay.postmortem.outcomes import OperationOutcome, by_outcome
from replay.postmortem.timeline import as_time
from replay.rules.declared import IGNORED
from replay.rules.inference import INTEGER
from replay.rules.lane import Lane
from replay.rules.names import Names


class Change(msgspec.Struct):
    before: Any
    after: Any


class Event(msgspec.Struct):
    """`changes` are by destination column, in the values as they were emitted."""

    run: int
    checkpoint: int | None
    seq: int
    time: datetime
    op: str
    outcome: OperationOutcome
    data: dict[str, Any]
    effect: str = ""
    changes: dict[str, Change] = {}


class _Found(NamedTuple):
    event: Event
    spared: Sequence[tuple[datetime, datetime]] = ()  # By a deferred truncate.


@dataclass
class RowStory:
    """The row as the events so far leave it, to say what each one did. The tables themselves come from the fold."""

    values: dict[str, Any] | None = None
    is_deleted: bool = False
    written: datetime | None = None

    def tell(self, event: Event, spared: Sequence[tuple[datetime, datetime]], names: Names) -> bool:
        """Fills in the event's effect. False for a truncate that did not reach the row."""
        before = self.values
        if event.op == "truncate":
            is_spared = self.written is not None and any(low <= self.written <= high for low, high in spared)
            if before is None or is_spared:
                return False
        if before is None and event.op != "upsert":
            event.effect = "ignored: no such row"
        elif event.op in ("delete", "truncate"):
            event.effect, self.is_deleted = "already deleted" if self.is_deleted else "deleted", True
        else:
            given = {names.column(source): value for source, value in event.data.items() if source}
            old = before or {}
            self.values = after = given if event.op == "upsert" else old | given
            event.changes = {
                name: Change(old.get(name), after.get(name))
                for name in old | after
                if name not in IGNORED and as_text(old.get(name)) != as_text(after.get(name))
            }
            is_revived = self.is_deleted and event.op == "upsert"
            changed = "changed" if event.changes else "no change"
            event.effect = "inserted" if before is None else "revived" if is_revived else changed
            self.is_deleted, self.written = self.is_deleted and not is_revived, event.time
        return True


def row_history(log: Log, table_text: str, key: Mapping[str, object], head: int) -> list[Event]:
    """Along the head's line. What its runs emitted and no checkpoint applied is listed too, and changes nothing."""
    line = log.lines.line(head)
    check_whole(log, line)
    names, sources = Names(logged_naming(log, head), DEFAULT_SCHEMA), source_tables(log)
    table = choose_table(table_text, sources, names)
    spellings = {source for source in sources if _is_named(names, source, table)}
    wanted = {names.column(name): as_text(value) for name, value in key.items()}
    groups = list(_groups_along(log, line))
    openings = [alike[0].opening for _, alike in groups]
    redeclared = [d for _, declarations in redeclarations_on(log, line) for d in declarations]
    declared = (
        d for d in (*(d for opening in openings for d in opening.declarations), *redeclared) if d.table in spellings
    )
    keys = {tuple(map(names.column, declaration.key)) or (ROW_ID,) for declaration in declared} or {(ROW_ID,)}
    if not any(set(wanted) == set(columns) for columns in keys):
        forms = {" ".join(f"{name}=VALUE" for name in columns) for columns in keys}
        raise OplogError(f"that is not the key of table {table}. Name a row as: {listed(forms)}.")
    events, row = [], RowStory()
    for outcome, alike in groups:
        told = row if outcome == "applied" else copy(row)
        found = sorted(_events(alike, outcome, spellings, names, wanted), key=lambda found: found.event.seq)
        events += [event for event, spared in found if told.tell(event, spared, names)]
    return events


def _groups_along(log: Log, line: Line) -> Iterator[tuple[OperationOutcome, list[LoggedCheckpoint]]]:
    files = {part.span.state_file for part in line.parts} or {log.lines.last_state_file}
    runs = {part.span.run for part in line.parts}
    for outcome, alike in by_outcome(log):
        opening = alike[0].opening
        # A run that left nothing on the line belongs to it if it began there and left nothing anywhere else.
        span = next((span for span in reversed(log.lines.spans) if span.run == opening.run), None)
        is_unfinished = span is None or (not log.lines.last_standing(span) and (span.parent in line or not span.parent))
        if on_line := [checkpoint for checkpoint in alike if checkpoint.number in line]:
            yield "applied", on_line
        elif outcome in ("never checkpointed", "set aside") and (
            opening.run in runs or (is_unfinished and opening.state_file in files)
        ):
            yield outcome, alike


def _events(
    alike: list[LoggedCheckpoint],
    outcome: OperationOutcome,
    spellings: set[SourceTable],
    names: Names,
    wanted: dict[str, str],
) -> Iterator[_Found]:
    run = alike[0].opening
    types = {declaration.table: declaration.columns for declaration in run.declarations}
    frames = ((logged.number, frame) for logged in alike for frame in logged.operations.rows)
    for block in read_blocks(frames, lambda table, _: table in spellings):
        for place in _matching(block, names, wanted, types.get(block.table, {})):
            checkpoint, seq, time_us = (
                column[place].as_py() for column in (block.checkpoint, block.seq, block.time_us)
            )
            data = json.loads(row_as_json(block, place))
            yield _Found(Event(run.run, checkpoint or None, seq, as_time(time_us), block.operation, outcome, data))
    for logged in alike:
        number = logged.number or None
        for truncate, time_us in logged.operations.truncates:
            if truncate.table in spellings and not truncate.deferred:
                yield _Found(
                    Event(run.run, number, truncate.seq, as_time(time_us), "truncate", outcome, {"deferred": False})
                )
        for deferred in logged.record.deferred_truncates:
            if deferred.table is None or deferred.table in spellings:  # It comes after every operation of the run.
                seq = 1 + sum(c.record.counts.rows + c.record.counts.truncates for c in alike)
                event = Event(
                    run.run, number, seq, as_time(deferred.spared[0][0]), "truncate", outcome, {"deferred": True}
                )
                yield _Found(event, [(as_time(low), as_time(high)) for low, high in deferred.spared])


def _matching(block: Block, names: Names, wanted: dict[str, str], types: Mapping[str, ColumnType]) -> list[int]:
    lanes: dict[str, list[Lane]] = {name: [] for name in wanted}
    with suppress(Unloadable):  # A block that breaks a rule is still searched, as far as it can be.
        for (kind, source), values in block.lanes.items():
            if kind != "null" and names.column(source) in wanted:
                lanes[names.column(source)].append(Lane(source, kind, values, types.get(source)))
        if list(wanted) == [ROW_ID]:
            named = name_block(block, names, (ROW_ID,), types, types)
            named.add_row_ids()
            lanes[ROW_ID] = named.columns[ROW_ID].lanes
    if not all(lanes.values()):
        return []
    by_column = (reduce(pc.or_, (_equals(lane, wanted[name]) for lane in own)) for name, own in lanes.items())
    places: list[int] = pc.indices_nonzero(reduce(pc.and_, by_column)).to_pylist()
    return places


def _equals(lane: Lane, text: str) -> pa.Array:
    """As it was emitted, or as the destination shows it."""
    try:
        is_equal = pc.equal(lane.values, pa.scalar(text).cast(lane.values.type))
    except pa.ArrowException:
        is_equal = pa.repeat(False, len(lane.values))
    if lane.kind == "int" and not re.fullmatch(INTEGER, text):
        return pa.repeat(False, len(lane.values))
    if lane.kind not in ("int", "float", "bool"):
        is_equal = pc.or_(is_equal, pc.equal(lane.text(), text))
    return is_equal.fill_null(False)


def _is_named(names: Names, source: SourceTable, table: TableName) -> bool:
    try:
        return names.table(source) == table
    except Unloadable:
        return False


def as_text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool | dict | list | None) else str(value)
