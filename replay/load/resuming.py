"""Before a run: finishes what waits, gathers the facts, and does what the decision says."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import cached_property

from oplog.errors import OplogError
from oplog.log.base import saved_at
from oplog.log.lines import Flag, Line, Lines
from oplog.log.records import DeferredTruncate
from oplog.model import Position
from oplog.words import listed
from replay.load.announcing import Situation, announce
from replay.load.decision import Decision, Facts, PositionKind, Relation, decide
from replay.load.delivery import Delivery, Move, NotRebuiltUnasked
from replay.load.loader import Commit
from replay.load.messages import Ready, Say, Start
from replay.load.reading import Undeliverable, check_whole, is_pruned
from replay.load.states import (
    StatePlace,
    last_place,
    pending_truncates,
    place_of,
    recognise_states,
    settle_states,
    sparing,
)
from state.project import Project
from state.state_file import StateFile

CURRENT_SCHEMA = "--current-schema"


def relation_of(lines: Lines, destination: Line, wanted: Line) -> Relation:
    """Checkpoints that change no row count as held everywhere, unless a rewind has taken the destination's back."""
    surplus = destination.without(wanted)
    lacking = wanted.without(destination)
    if not surplus.last_change:
        return "behind" if lacking else "holds"
    return "another line" if lacking.changes_rows or lines.is_taken_back(surplus) else "holds"


class Resumption:
    """While a viewer holds the destination, `is_held` makes it decide from the notes alone, and load nothing."""

    def __init__(self, request: Start, project: Project, delivery: Delivery, say: Say, *, is_held: bool) -> None:
        self._request = request
        self._project = project
        self._delivery = delivery
        self._say = say
        self._is_held = is_held
        self._log = delivery.log
        self._lines = delivery.log.lines
        self._label = delivery.label
        self._file = StateFile(project, request.state_file, delivery.log.id)
        self._given = None if request.given_state is None else json.loads(request.given_state)
        self._reached = delivery.reached
        self._move: Move | None = None
        self._refusal = ""

    def prepare(self, show: Callable[[Iterator[Commit]], None]) -> Ready:
        """`show` loads commits, and tells of each. A stop is an `OplogError`, which offers the way on."""
        recognise_states(self._log, self._project)
        if self._position == "placed":
            self._finish_what_waits(show)
        here = self._lines.line(self._reached)
        place = place_of(self._log, self._file, self._given, here)
        there = self._lines.line(place.number if place.kind in ("placed", "empty") else 0)
        decision = decide(self._facts(place, here, there))
        announce(decision, Situation(self._request, self._delivery, self._reached, place, self._refusal), self._say)
        if decision in (Decision.CATCH_UP, Decision.MOVE):
            self._go_to(place.number, show)
        return self._ready(place)

    @cached_property
    def _position(self) -> PositionKind:
        delivery, contents = self._delivery, self._delivery.contents
        if any(delivery.missing.was_there(table) for table in contents.unreadable):
            return "unreadable"
        # Format 1 logged nothing for `--current-schema`, and let a sync go on if that had filled it whole.
        span, options = self._lines.span_of(delivery.reached), contents.replay_options
        is_whole = (
            span and span.is_format_1 and not self._lines.line(self._lines.head()).after(delivery.reached).changes_rows
        )
        if options and not (options.startswith(CURRENT_SCHEMA) and is_whole):
            return "partial"
        return "placed" if delivery.is_placed else "not in the log"

    def _finish_what_waits(self, show: Callable[[Iterator[Commit]], None]) -> None:
        delivery, contents, note = self._delivery, self._delivery.contents, self._delivery.note
        waiting = note.waiting(self._lines) if note else None
        half_made = max(
            (position.number for position in contents.ahead.values() if self._lines.has(position)), default=0
        )
        # A destination that was deleted or restored since then is no longer the one that they wait for.
        is_the_same = (
            note and waiting and (note.checkpoint == self._reached or note.checkpoint < self._reached <= waiting.last)
        )
        target = waiting.last if waiting and is_the_same else half_made
        if not self._is_held:
            delivery.finish_files()
            delivery.restore(contents.rolled_back)
        if target and target != self._reached:
            self._say("INFO", "loading the checkpoints that wait in the log from an earlier run")
            try:
                self._go_to(target, show)
            except (Undeliverable, NotRebuiltUnasked):
                # What the state has not passed is fetched again, and the decision below sees to the rest.
                if not self._request.is_resync and not is_pruned(
                    self._log, self._lines.line(target).after(self._reached)
                ):
                    raise
                self._reached = delivery.reached
        if not self._is_held:
            settle_states(self._log, self._project, self._reached)

    def _go_to(self, target: int, show: Callable[[Iterator[Commit]], None]) -> None:
        if self._move:
            show(iter([self._delivery.carry_out(self._move, target)]))
        elif not self._is_held:
            show(self._delivery.go_to(target))
        self._reached = target

    def _facts(self, place: StatePlace, here: Line, there: Line) -> Facts:
        request, lines, note = self._request, self._lines, self._delivery.note
        surplus, lacking = here.without(there), there.without(here)
        relation, is_taken_back = relation_of(lines, here, there), lines.is_taken_back(surplus)
        # The empty state that a rewind left is a place like any other, so that every destination follows it.
        is_rewound = place.kind == "empty" and not place.is_replaced and is_taken_back and relation == "another line"
        had = lines.line(note.checkpoint if note else 0)
        changing = [(part.span, last) for part in lacking.parts if (last := part.last_with(Flag.CHANGES_ROWS))]
        others = Line([part for part in surplus.parts if part.span.state_file not in (request.state_file, "")])
        facts = Facts(
            position=self._position,
            state="placed" if is_rewound else place.kind,
            relation=relation,
            is_resync=request.is_resync,
            is_shared=request.destination.is_shared,
            has_tables=self._has_tables,
            lacks_rows=bool(changing),
            went_elsewhere=any(span.destination != self._label or last in had for span, last in changing),
            is_own_line=not others.last_change or lines.is_taken_back(others),
            is_warehouse=request.destination.local_path == self._project.warehouse,
            is_taken_back=is_taken_back,
            can_deliver=True,
        )
        # Finding out may take a fold of the whole line, so it is done only if the answer matters.
        if decide(facts) == decide(refused := dataclasses.replace(facts, can_deliver=False)):
            return facts
        try:
            self._check_deliverable(here, there)
        except Undeliverable as error:
            self._refusal = str(error)
            return refused
        return facts

    @property
    def _has_tables(self) -> bool:
        return bool(self._delivery.contents.tables or self._reached)

    def _check_deliverable(self, here: Line, there: Line) -> None:
        start = there.midway_start
        if start and start.had_tables and not there.fork_with(here):
            raise Undeliverable(f"the log lacks the rows that {start.destination} had before run {start.run}")
        if self._delivery.needs_a_move(there.last):
            check_whole(self._log, there)
            self._move = None if self._is_held else self._delivery.plan_move(there.last)

    def _ready(self, place: StatePlace) -> Ready:
        file, end = self._file, self._log.ledger.position.number
        pending = self._pending_truncates(place)
        state = self._state(place)
        self._note_state(end)
        if not self._is_held:
            self._delivery.keep_note(passed=end)
        here = self._lines.line(self._reached)
        others = {part.span.state_file for part in here.parts if part.last_with(Flag.CHANGES_ROWS)} - {file.name, ""}
        shared_with = [*sorted(others), *(["another log or tool"] if self._delivery.contents.mixed else [])]
        return Ready(
            state,
            naming=self._delivery.loader.names.naming,
            label=self._label,
            parent=self._reached,
            had_tables=bool(self._delivery.contents.tables) or (self._is_held and self._reached > 0),
            pending_truncates=pending,
            shared_with=shared_with,
            may_lack_tables=bool(self._delivery.missing) and not self._is_held,
        )

    def _state(self, place: StatePlace) -> bytes:
        """It comes from the log if its checkpoint still waits for another destination, or for a viewer to leave."""
        request, note = self._request, self._file.note
        if request.is_resync or request.given_state is not None:
            return b"{}" if request.is_resync else request.given_state or b"{}"
        if note and not place.is_replaced and place.number > note.passed:
            if not self._is_held:
                settle_states(self._log, self._project, place.number)
            elif saved := saved_at(self._log, place.number):
                return saved.state
        return json.dumps(self._file.read() or {}).encode()

    def _note_state(self, end: int) -> None:
        """Lets this run's checkpoints be written over the file as it stands now, and keeps where it is until then."""
        file, lines = self._file, self._lines
        if (note := file.note) and not file.is_edited:
            if (
                note.passed > end
            ):  # The log was restored, so its next checkpoints have numbers that the file has passed.
                file.adopt(note.at or Position(note.passed, ""), end, is_replaced=note.is_replaced)
            return
        try:
            place = place_of(self._log, file, None, lines.line(self._reached))
        except OplogError:  # The run has its state from elsewhere, and the file is not JSON.
            place = StatePlace("new", 0)
        if place.kind == "not in the log":
            file.adopt(Position(place.number, ""), end, is_replaced=True)
        else:
            is_placed = place.kind in ("placed", "empty") and place.number
            file.adopt(lines.position(place.number) if is_placed else None, end, is_replaced=True)

    def _pending_truncates(self, place: StatePlace) -> list[DeferredTruncate]:
        last = last_place(self._log, self._file) or 0
        pending = pending_truncates(self._log, last, self._file.name)
        here, there = self._lines.line(self._reached), self._lines.line(last)
        if not (place.is_replaced or self._request.is_resync or there.without(here).changes_rows):
            return sparing(pending, here.without(there))
        if pending and not self._request.is_resync:
            tables = listed({truncate.table or "every table" for truncate in pending})
            self._say(
                "WARNING", f"the state was replaced, so the deferred truncate of {tables} that it had begun is dropped"
            )
        return []
