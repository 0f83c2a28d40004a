"""The checkpoints that a destination lacks although the state has passed them: it skips them, or is caught up."""

from dataclasses import dataclass
from typing import NamedTuple

from oplog.errors import OplogError
from oplog.log.checkpoints import Checkpoints, LoggedCheckpoint
from oplog.log.ledger import built_after, is_set_aside
from oplog.log.reader import Log
from replay.load.known import label_of
from replay.load.messages import Say
from replay.load.waiting import StateFacts
from writers.destination import Destination
from writers.protocol import Contents


class Skip(NamedTuple):
    """A sync's destination does without the checkpoints up to `last`. With 0, it is to get them all."""

    last: int
    is_fresh_start: bool = False


@dataclass
class _Gap:
    """The last checkpoint of each kind after the destination's position, or 0."""

    skipped: int  # By an earlier run, or by a fresh start.
    passed: int = 0
    foreign: int = 0  # Passed, and from a run that went elsewhere.
    missed: int = 0  # Passed, and it would change the tables.
    lost: int = 0  # Missed, although it once went to this very destination.


def thrown_away(log: Log, contents: Contents, until: int) -> int:
    """The last checkpoint that an empty destination does without, since a fresh start followed it. Else 0."""
    half_made = (position.number for position in contents.ahead.values())
    return 0 if contents.position.number else built_after(log.ledger, min(half_made, default=until))


def checkpoints_to_skip(log: Log, destination: Destination, contents: Contents, state: StateFacts, say: Say) -> Skip:
    label, is_remote = label_of(destination, log), destination.is_shared
    gap = _find_gap(log, label, is_remote, contents, state)
    start = max(contents.position.number, gap.skipped)
    lacks_pruned = start < log.last_pruned_change
    if gap.missed <= start and not lacks_pruned:
        return Skip(max(gap.skipped, gap.foreign if is_remote else 0))

    last = max(gap.passed, log.pruned_to)
    lack = f"{label} lacks checkpoints {start + 1} to {last}"
    if state.is_empty_now if last > state.passed else state.is_empty_after_waiting:
        say("INFO", f"{lack}. The state is empty, so the connector fetches everything, and it skips those runs.")
        return Skip(last, is_fresh_start=not contents.position.number and (gap.lost > start or lacks_pruned))
    afresh = "empty the state file, so that the connector fetches everything again"
    if lacks_pruned:
        raise OplogError(f"{lack}, which the state has passed and which were pruned from the log. To go on, {afresh}.")
    if is_remote:
        raise OplogError(
            f"{lack}, which the state has passed, and they are not published unasked. Either publish them with "
            f"`oplog replay --to destination.json` (this catalog's destination file), or {afresh}."
        )
    say("INFO", f"{lack}, which the state has passed: catching it up from the log")
    return Skip(gap.skipped)


def _find_gap(log: Log, label: str, is_remote: bool, contents: Contents, state: StateFacts) -> _Gap:
    position, last = contents.position.number, log.ledger.position.number
    gap = _Gap(thrown_away(log, contents, last))
    for checkpoint in Checkpoints(log, position) if position < last else ():
        number, is_own = checkpoint.number, checkpoint.run.destination == label
        if is_set_aside(log.ledger, number):
            continue
        if is_own:
            gap.skipped = max(gap.skipped, checkpoint.run.skips_to)
        if number <= state.passed or (not is_own and (is_remote or state.is_overruled)):
            gap.passed = number
            gap.foreign = gap.foreign if is_own else number
            if _would_change(checkpoint, contents, is_own):
                gap.missed = number
                gap.lost = number if is_own else gap.lost
    return gap


def _would_change(checkpoint: LoggedCheckpoint, contents: Contents, is_own: bool) -> bool:
    """Without tables, a catalog has nowhere to keep a position. So it lacks no checkpoint of its own that made none."""
    if contents.tables:
        return checkpoint.changes_rows
    counts = checkpoint.record.counts
    if not is_own:
        return counts.upserts > 0
    return counts.rows > 0 or any(set(table.key) <= table.columns.keys() for table in checkpoint.run.declarations)
