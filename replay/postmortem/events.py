"""What each operation did to one row."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from replay.postmortem.stretches import OperationOutcome
from replay.rules.declared import IGNORED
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


@dataclass
class RowStory:
    """The row as the events so far leave it, to say what each one did. The tables themselves come from the fold."""

    values: dict[str, Any] | None = None
    is_deleted: bool = False
    written: datetime | None = None

    def tell(self, event: Event, names: Names) -> bool:
        """Fills in the event's effect. False for a truncate that did not reach the row."""
        before = self.values
        if event.op == "truncate":
            is_spared = event.data["deferred"] and self.written is not None and self.written > event.time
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


def as_text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool | dict | list | None) else str(value)
