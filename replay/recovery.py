"""Decides where loading starts, from what the destination, the log and the state file each have."""

from typing import NamedTuple

from oplog.errors import OplogError
from oplog.log.checkpoints import Checkpoints, position_at
from oplog.log.ledger import built_after, is_set_aside
from oplog.log.reader import Log
from oplog.model import Naming
from replay.destinations import label_of, noted_checkpoint
from replay.loader import CURRENT_SCHEMA
from replay.messages import Say
from replay.waiting import StateFacts
from writers.destination import Destination, RestCatalog
from writers.protocol import Contents


class Skip(NamedTuple):
    """A sync's destination does without the checkpoints up to `last`. With 0, it is to get them all."""

    last: int
    is_fresh_start: bool = False


def check_position(log: Log, contents: Contents, label: str) -> None:
    for position in (contents.position, *contents.ahead.values()):
        # Checkpoints that a repair lost are fetched again, and merge into a destination that has them.
        if position.number == 0 or any(first <= position.number <= last for first, last in log.ledger.lost):
            continue
        if is_set_aside(log.ledger, position.number):
            cause = "which has since been set aside"
        elif position.number >= log.pruned_to and position_at(log, position.number) != position:
            cause = "which is not in this log; the project was copied, restored or repaired"
        else:
            continue
        raise OplogError(
            f"{label} is at a checkpoint {position.number} {cause}. Nothing was changed. Use another destination, or "
            "remove this one's tables and fill it again with `oplog replay`."
        )


def check_not_a_partial_replay(log: Log, contents: Contents, label: str) -> None:
    """One that was rebuilt whole with today's schema will do: it is just what today's connector would have made."""
    options = contents.replay_options
    if options and not (options.startswith(CURRENT_SCHEMA) and contents.position.number >= log.ledger.last_change):
        raise OplogError(
            f"{label} was filled by `oplog replay` with {options}, so a sync cannot go on from it. Nothing was "
            "changed. Remove it, or use another destination."
        )


def choose_naming(contents: Contents, asked: Naming | None, default: Naming, say: Say) -> Naming:
    if contents.naming and asked and asked != contents.naming:
        say("WARNING", f"ignoring naming {asked!r}: this destination keeps its first naming, {contents.naming!r}")
    return contents.naming or asked or default


def resume_after(log: Log, destination: Destination, contents: Contents) -> int:
    """One short of the position, if a crash may have come between that commit and the placing of its files."""
    number = contents.position.number
    return number - 1 if number > log.pruned_to and noted_checkpoint(log, destination) != number else number


def thrown_away(log: Log, contents: Contents, until: int) -> int:
    """The last checkpoint that an empty destination does without, since a fresh start followed it. Else 0."""
    half_made = (position.number for position in contents.ahead.values())
    return 0 if contents.position.number else built_after(log.ledger, min(half_made, default=until))


def checkpoints_to_skip(log: Log, destination: Destination, contents: Contents, state: StateFacts, say: Say) -> Skip:
    label, is_remote = label_of(destination, log), isinstance(destination, RestCatalog)
    position = contents.position.number
    skipped = thrown_away(log, contents, log.ledger.position.number)
    last_foreign = last_lacking = 0
    lacks_its_own = False
    for checkpoint in Checkpoints(log, position) if position < log.ledger.position.number else ():
        is_own = checkpoint.run.destination == label
        if is_set_aside(log.ledger, checkpoint.number):
            continue
        if is_own:
            skipped = max(skipped, checkpoint.run.skips_to)
        if checkpoint.number <= state.passed or (not is_own and (is_remote or state.is_overruled)):
            last_foreign = last_foreign if is_own else checkpoint.number
            # Without tables, a catalog has nowhere to keep a position, and nothing but an upsert could add a row.
            matters = checkpoint.changes_rows if contents.tables else checkpoint.record.counts.upserts
            if matters:
                last_lacking, lacks_its_own = checkpoint.number, lacks_its_own or is_own
    start = max(position, skipped)
    lacks_pruned = start < log.last_pruned_change
    if last_lacking <= start and not lacks_pruned:
        return Skip(max(skipped, last_foreign if is_remote else 0))

    last = max(last_lacking, last_foreign, log.pruned_to)
    lack = f"{label} lacks checkpoints {start + 1} to {last}"
    if state.is_empty_now if last > state.passed else state.is_empty_after_waiting:
        say("INFO", f"{lack}. The state is empty, so the connector fetches everything, and it skips those runs.")
        return Skip(last, is_fresh_start=not position and (lacks_its_own or lacks_pruned))
    afresh = "empty the state file, so that the connector fetches everything again"
    if lacks_pruned:
        raise OplogError(f"{lack}, which the state has passed and which were pruned from the log. To go on, {afresh}.")
    if is_remote:
        raise OplogError(
            f"{lack}, which the state has passed, and they are not published unasked. Either publish them with "
            f"`oplog replay --to destination.json` (this catalog's destination file), or {afresh}."
        )
    say("INFO", f"{lack}, which the state has passed: catching it up from the log")
    return Skip(skipped)
