"""Whether a destination can be loaded from this log, under which naming, and from where."""

from oplog.errors import OplogError
from oplog.log.checkpoints import position_at
from oplog.log.ledger import is_set_aside
from oplog.log.reader import Log
from oplog.model import Naming
from replay.load.known import noted_checkpoint
from replay.load.loader import CURRENT_SCHEMA
from replay.load.messages import Say
from writers.destination import Destination
from writers.protocol import Contents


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
