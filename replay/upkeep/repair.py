"""Moves a log's damaged part aside, and winds the state back to before it, so that those rows are fetched again."""

import shutil
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from oplog.errors import LogDamaged
from oplog.log.appender import Appender, Tip
from oplog.log.ledger import is_set_aside, lose, set_aside
from oplog.log.reader import Cursor, Log
from oplog.log.records import Checkpoint, Ledger, RunStarted
from oplog.log.verification import Damage
from replay.load.known import known_destinations
from state.project import Project
from state.state_file import StateFile, noted_files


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
    # By state file, in log order: (checkpoint, or 0 for a run's start; state).
    states: dict[str, list[tuple[int, bytes]]] = field(default_factory=dict)


def plan_repair(log: Log, project: Project) -> RepairPlan | None:
    """None if the log is sound."""
    sound = _sound_part(log)
    if sound.damage is None:
        return None
    ledger = sound.tip.ledger
    good, passed = ledger.position.number, noted_files(project, log.id)
    last = max(good, _last_logged(log, sound.tip), *passed.values(), *(d.checkpoint for d in known_destinations(log)))
    rewinds = {}
    for name in (name for name, checkpoint in passed.items() if checkpoint > good):
        standing = [state for number, state in sound.states.get(name, []) if not is_set_aside(ledger, number)]
        if not StateFile(project, name, log.id).is_empty:
            rewinds[name] = (standing[-1] if standing else b"{}").decode()
    lost_bytes = sum(log.path(n).stat().st_size for n in log.present if n >= sound.tip.segment) - sound.end_offset
    aside = log.folder / "damaged" / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return RepairPlan(Damage.of(sound.damage), good, last, lost_bytes, rewinds, str(aside))


def repair(log: Log, project: Project, plan: RepairPlan) -> None:
    """Until its last step the log stays damaged, so after a crash the same repair can be made again."""
    sound, disk, aside = _sound_part(log), log.disk, Path(plan.moved_to)
    for name, checkpoint in noted_files(project, log.id).items():
        if checkpoint > plan.last_good_checkpoint:
            state = plan.rewinds.get(name)
            StateFile(project, name, log.id).rewind(
                plan.last_lost_checkpoint, None if state is None else state.encode()
            )
    aside.mkdir(parents=True, exist_ok=True, mode=0o700)
    for number in reversed([number for number in log.present if number > sound.tip.segment]):
        disk.rename(log.path(number), aside / log.path(number).name)
    if sound.end_offset and (path := log.path(sound.tip.segment)).stat().st_size > sound.end_offset:
        shutil.copyfile(path, aside / path.name)
        with closing(disk.open(path)) as file:
            file.truncate(sound.end_offset)
            file.sync()
    disk.sync_folder(aside)
    disk.sync_folder(log.folder)
    lose(sound.tip.ledger, plan.last_lost_checkpoint)
    Appender(log.folder, disk, log.key, after=sound.tip).close()


def _sound_part(log: Log) -> _SoundPart:
    sound = _SoundPart(Tip(log.log_id, log.first_segment - 1, 0, Ledger()))
    later_ledgers = []
    for number in log.present:
        with suppress(LogDamaged):  # A missing key is no damage, and stops the repair here.
            later_ledgers.append(log.opening_ledger(number))
    try:
        cursor = Cursor(log, log.first_segment, with_tail=True, checks_payloads=True)
        for _, record in cursor:
            sound.tip = Tip(log.log_id, cursor.segment.header.number, cursor.place.sequence, cursor.ledger)
            sound.end_offset = cursor.place.offset
            if (run := cursor.ledger.run) is None:
                continue
            if isinstance(record, RunStarted) or run.state_file not in sound.states:
                sound.states[run.state_file] = [(0, run.state)]
            if isinstance(record, Checkpoint) and record.state:
                sound.states[run.state_file].append((record.number, record.state))
    except LogDamaged as damage:
        sound.damage = damage
    # The record that set checkpoints aside may be lost while they are not.
    ledger = sound.tip.ledger
    for first, last in later_ledgers[-1].set_aside if later_ledgers else ():
        if first <= ledger.position.number and not is_set_aside(ledger, first):
            set_aside(ledger, first, min(last, ledger.position.number))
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
