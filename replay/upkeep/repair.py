"""Moves a log's damaged part aside, and takes each state back along its own line, so that the lost rows are fetched."""

import json
import shutil
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from oplog.errors import LogDamaged
from oplog.log.appender import Appender, Tip
from oplog.log.base import summary_of
from oplog.log.index import read_index
from oplog.log.lines import Span
from oplog.log.reader import Cursor, Log, enter, lines_before
from oplog.log.records import Ledger, Lost, Opening, Rewound
from oplog.log.verification import Damage, check_base
from oplog.masking import Mask
from oplog.model import Position
from replay.load.known import known_destinations
from state.project import Project
from state.state_file import StateFile, state_files


class RepairPlan(msgspec.Struct):
    """Checkpoints after `last_good_checkpoint`, up to `last_lost_checkpoint`, leave the log.

    `rewinds` has each state file that has passed them, with the state that it goes back to.
    """

    damage: Damage
    last_good_checkpoint: int
    last_lost_checkpoint: int
    lost_bytes: int
    rewinds: dict[str, str]
    moved_to: str


@dataclass
class _SoundPart:
    tip: Tip
    end_offset: int = 0
    damage: LogDamaged | None = None
    # By their first checkpoints, the states that runs past the damage began with, where those can still be read.
    starting_states: dict[int, bytes] = field(default_factory=dict)


class Repair:
    """The project must be locked. Until the last step the log stays damaged, so a crashed repair can be made again."""

    def __init__(self, log: Log, project: Project) -> None:
        self._log = log
        self._project = project
        self._sound = _sound_part(log)
        self._lines = self._sound.tip.lines
        self._good = self._sound.tip.ledger.position.number
        self._files = state_files(project, log.id)
        self._lost = self._lost_spans() if self._sound.damage else []

    def plan(self) -> RepairPlan | None:
        """None if the log is sound."""
        log, sound, good = self._log, self._sound, self._good
        aside = str(log.folder / "damaged" / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()))
        if sound.damage is None:
            damage = check_base(log)
            return RepairPlan(damage, good, good, Path(damage.file).stat().st_size, {}, aside) if damage else None
        passed = (file.note.passed for file in self._files if file.note)
        last = max(good, _last_logged(log, sound.tip), *passed, *(d.checkpoint for d in known_destinations(log)))
        last = max([last, *(span.last for span in self._lost)])
        mask = Mask({})
        mask.recall(sound.tip.ledger.secrets, log.log_id)
        rewinds = {
            f.name: json.dumps(mask.state(json.loads(self._way_back(f)[1])))
            for f in self._files
            if self._is_past(f) and not f.is_empty
        }
        lost_bytes = sum(log.path(n).stat().st_size for n in log.present if n >= sound.tip.segment) - sound.end_offset
        return RepairPlan(Damage.of(sound.damage), good, last, lost_bytes, rewinds, aside)

    def carry_out(self, plan: RepairPlan) -> None:
        log, sound, disk, aside = self._log, self._sound, self._log.disk, Path(plan.moved_to)
        aside.mkdir(parents=True, exist_ok=True, mode=0o700)
        if sound.damage is None:  # Only the base is damaged, and the log does without it as if none had been kept.
            disk.rename(Path(plan.damage.file), aside / Path(plan.damage.file).name)
            disk.sync_folder(log.folder)
            return
        markers = [self._take_back(file, plan) for file in self._files if self._is_past(file)]
        for number in reversed([number for number in log.present if number > sound.tip.segment]):
            disk.rename(log.path(number), aside / log.path(number).name)
        if sound.end_offset and (path := log.path(sound.tip.segment)).stat().st_size > sound.end_offset:
            shutil.copy(path, aside / path.name)
            with closing(disk.open(path)) as file:
                file.truncate(sound.end_offset)
                file.sync()
        disk.sync_folder(aside)
        disk.sync_folder(log.folder)
        self._lose(plan.last_lost_checkpoint)
        with closing(Appender(log.folder, disk, log.key, after=sound.tip)) as appender:
            for marker in sorted(markers, key=lambda marker: marker.left):
                appender.record(marker)
            appender.sync(settle=True)
            appender.save_index()

    def _is_past(self, file: StateFile) -> bool:
        note = file.note
        return note is not None and (note.at.number if note.at else note.passed) > self._good

    def _take_back(self, file: StateFile, plan: RepairPlan) -> Rewound:
        """Returns the record that tells commands where the file now is."""
        assert file.note
        left, (number, state) = file.note.passed, self._way_back(file)
        span = self._lines.span_of(number)
        is_as_saved = span and span.state_digest_of(number) == self._lines.digest_of_state(json.loads(state))
        if file.name in plan.rewinds:
            file.write(state)
        file.adopt(
            self._lines.position(number), plan.last_lost_checkpoint, is_replaced=not is_as_saved or file.is_empty
        )
        naming = span.naming if span else "fivetran"
        return Rewound(parent=number, left=left, state=b"{}", state_file=file.name, destination="", naming=naming)

    def _way_back(self, file: StateFile) -> tuple[int, bytes]:
        """The last sound checkpoint on the file's own line, and the state to go on from. If in doubt, that is empty."""
        assert file.note
        number, first_own = file.note.at.number if file.note.at else file.note.passed, None
        if file.note.at is None:
            number = max((span.last for span in self._lost if span.state_file == file.name), default=number)
        while number > self._good and (span := self._lost_span(number)):
            first_own = span if span.state_file == file.name else first_own
            number = self._good if span.first <= self._good else span.parent
        if number > self._good:
            return 0, b"{}"
        if first_own and first_own.first > self._good:
            began_with = b"{}" if first_own.starts_empty else self._sound.starting_states.get(first_own.first)
            if began_with:
                return number, began_with
        return number, self._state_of(self._lines.line(number).last_of(file.name))

    def _state_of(self, number: int) -> bytes:
        """It reads from the log's start, since finding a checkpoint's segment may run into the damage."""
        with suppress(LogDamaged):
            if number <= self._log.pruned_to:
                return next((kept.state for kept in summary_of(self._log).kept if kept.number == number), b"") or b"{}"
            cursor = Cursor(self._log, self._log.first_segment, with_tail=True)
            for _ in cursor:
                if cursor.ledger.position.number == number:
                    return cursor.ledger.current_state
        return b"{}"

    def _lost_span(self, number: int) -> Span | None:
        return next((span for span in self._lost if span.first <= number <= span.last), None)

    def _lost_spans(self) -> list[Span]:
        """What can still be told of the checkpoints past the damage: from the index, and from sound openings."""
        log = self._log
        index = read_index(log.disk, log.folder, log.log_id)
        is_current = index and index.lines.position(self._good) == self._lines.position(self._good)
        spans = {span.first: span for span in index.lines.spans if span.flags} if index and is_current else {}
        for number in (number for number in log.present if number >= self._sound.tip.segment):
            opened: list[Span] = []
            with suppress(LogDamaged):
                cursor = Cursor(log, number, with_tail=True)
                for frame, record in cursor:
                    if frame.segment.header.number != number:
                        break
                    is_continued = isinstance(record, Ledger) and record.opening and frame.segment.header.version > 1
                    if (opening := cursor.ledger.opening) and (isinstance(record, Opening) or is_continued):
                        before = frame.place.checkpoints
                        is_new = isinstance(record, Opening)
                        parent = opening.parent if is_new and frame.segment.header.version > 1 else before
                        span = Span("run", before + 1, parent, state_file=opening.state_file)
                        span.starts_empty = is_new and opening.state == b"{}"
                        opened.append(span)
                        self._sound.starting_states[span.first] = cursor.ledger.current_state
            # A segment has the checkpoints of one run, so those past the damage are that run's too.
            for span, following in zip(
                opened, [*(span.first for span in opened[1:]), self._end_of(number) + 1], strict=False
            ):
                span.resize(following - 1)
                if span.flags and (span.first not in spans or spans[span.first].last < span.last):
                    spans[span.first] = span
        return [span for _, span in sorted(spans.items()) if span.last > self._good]

    def _end_of(self, segment: int) -> int:
        """The last checkpoint of a segment, as far as can be told."""
        with suppress(LogDamaged):
            return self._log.segment(segment + 1).header.checkpoints_before
        passed = [file.note.passed for file in self._files if file.note]
        return max([_last_logged(self._log, self._sound.tip), *passed]) if segment == self._log.last_segment else 0

    def _lose(self, last: int) -> None:
        """The lost checkpoints' numbers stay used, and a destination at one counts as being at its sound ancestor."""
        ledger = self._sound.tip.ledger
        for number in range(self._good + 1, last + 1):
            ancestor = number
            while ancestor > self._good:
                span = self._lost_span(ancestor)
                ancestor = 0 if span is None else self._good if span.first <= self._good else span.parent
            if ledger.lost and ledger.lost[-1][1:] == (number - 1, ancestor):
                ledger.lost[-1] = ledger.lost[-1]._replace(last=number)
            else:
                ledger.lost.append(Lost(number, number, ancestor))
            ledger.position = Position(number, "")


def _sound_part(log: Log) -> _SoundPart:
    lines = lines_before(log)
    sound = _SoundPart(Tip(log.log_id, log.first_segment - 1, 0, Ledger(), lines))
    later_ledgers = []
    for number in log.present:
        with suppress(LogDamaged):  # A missing key is no damage, and stops the repair here.
            later_ledgers.append(log.opening_ledger(number))
    try:
        cursor = Cursor(log, log.first_segment, with_tail=True, checks_payloads=True)
        for frame, record in cursor:
            enter(lines, cursor, frame, record)
            sound.tip = Tip(log.log_id, cursor.segment.header.number, cursor.place.sequence, cursor.ledger, lines)
            sound.end_offset = cursor.place.offset
    except LogDamaged as damage:
        sound.damage = damage
    ledger = sound.tip.ledger
    if not sound.end_offset and log.first_segment > 1:  # Nothing is sound but what the index says was pruned.
        ledger.position, ledger.last_run = Position(), max((span.run for span in lines.spans), default=0)
        if lines.spans:
            ledger.position = lines.position(lines.spans[-1].last)
    # The record that set checkpoints aside may be lost while they are not.
    for first, last in later_ledgers[-1].set_aside if later_ledgers else ():
        if first <= ledger.position.number and not lines.is_set_aside(first):
            ledger.set_aside.append((first, min(last, ledger.position.number)))
    return sound


def _last_logged(log: Log, tip: Tip) -> int:
    """As far as frame headers can still be counted, so that no checkpoint's number is used again."""
    last = 0
    for number in (number for number in log.present if number >= tip.segment):
        with suppress(LogDamaged):
            segment = log.segment(number)
            for frame in segment.frames(segment.start, None):
                last = max(last, frame.next_place.checkpoints)
    return last
