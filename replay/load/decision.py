"""Where a run starts: one pure function from the facts to the decision. The first row that matches wins."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

StateKind = Literal["placed", "empty", "new", "ambiguous", "not in the log"]
PositionKind = Literal["placed", "unreadable", "not in the log", "partial"]
# How the destination stands to the state's checkpoint, or for an empty state, to where it last was.
Relation = Literal["holds", "behind", "another line"]


@dataclass(frozen=True)
class Facts:
    position: PositionKind
    state: StateKind
    relation: Relation
    is_resync: bool
    is_shared: bool
    has_tables: bool  # This log has written to it. The user's own tables do not count.
    lacks_rows: bool  # The checkpoints that it lacks change rows.
    went_elsewhere: bool  # Some of those were not sent to it, or it had them and lost them.
    is_own_line: bool  # All that a move would take from it came from this state file, or was taken back.
    is_warehouse: bool
    is_taken_back: bool
    can_deliver: bool  # The log has all that catching up or moving needs.


class Decision(Enum):
    # The run's first checkpoint gets the destination's as its parent.
    GO_ON = auto()
    GO_ON_FROM_A_NEW_STATE = auto()
    GO_ON_MISSING_DELETES = auto()
    # The destination is first taken to the state's checkpoint.
    CATCH_UP = auto()
    MOVE = auto()
    # Nothing is changed.
    STOP_UNREADABLE = auto()
    STOP_NOT_IN_THE_LOG = auto()
    STOP_PARTIAL = auto()
    STOP_AMBIGUOUS = auto()
    STOP_UNPUBLISHED = auto()
    STOP_ANOTHER_LINE = auto()
    STOP_UNDELIVERABLE = auto()


def decide(facts: Facts) -> Decision:
    if facts.position == "unreadable":
        return Decision.STOP_UNREADABLE
    if "not in the log" in (facts.position, facts.state) and not facts.is_resync:
        return Decision.STOP_NOT_IN_THE_LOG
    if facts.position == "partial":
        return Decision.STOP_PARTIAL
    is_behind = facts.relation == "behind" and facts.position == "placed"
    if facts.is_resync:  # It marks deleted what the source no longer has, so it misses nothing by starting anywhere.
        return Decision.GO_ON
    if facts.state == "empty":
        if not (is_behind and facts.has_tables and facts.lacks_rows):
            return Decision.GO_ON
        return Decision.GO_ON_MISSING_DELETES if facts.is_shared else _if_deliverable(Decision.CATCH_UP, facts)
    if facts.state == "new":
        return Decision.GO_ON_FROM_A_NEW_STATE
    if facts.state == "ambiguous":
        return Decision.STOP_AMBIGUOUS
    if facts.relation == "holds":
        return Decision.GO_ON
    if is_behind and not facts.lacks_rows:
        return Decision.CATCH_UP if facts.can_deliver and not facts.is_shared else Decision.GO_ON
    if is_behind:
        is_unasked = facts.is_shared and facts.went_elsewhere
        return _if_deliverable(Decision.STOP_UNPUBLISHED if is_unasked else Decision.CATCH_UP, facts)
    may_move = facts.is_own_line and not facts.is_shared and (facts.is_warehouse or facts.is_taken_back)
    return _if_deliverable(Decision.MOVE if may_move else Decision.STOP_ANOTHER_LINE, facts)


def _if_deliverable(decision: Decision, facts: Facts) -> Decision:
    """A stop that offers `replay` counts too: the command that a message offers has to work."""
    return decision if facts.can_deliver else Decision.STOP_UNDELIVERABLE
