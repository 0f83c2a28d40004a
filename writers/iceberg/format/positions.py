"""The table property that says how far a table is in a log, and so how far the destination is."""

import msgspec
from msgspec.structs import replace

from oplog.model import Naming, Position
from writers.iceberg.format.metadata import Json, Metadata

CHECKPOINT = "oplog.checkpoint"
_PREFIX = "oplog.position."


class TablePosition(msgspec.Struct, frozen=True):
    """This table has every operation up to `position`, and all the destination's tables have those up to `whole`.

    The two differ in a commit that goes table by table, for each table but the last. So the destination's position
    is the latest `whole`, and a table whose `position` is later than that is ahead. A move can lower the number, so
    each of the two has an epoch, which rises whenever a commit's number does not.
    """

    position: Position
    whole: Position
    naming: Naming
    replay_options: str
    epoch: int = 0
    whole_epoch: int = 0
    # False for another log's table that only keeps our position, since we have no table of our own.
    is_written: bool = True
    # Whether it had rows before this log came, or was adopted. None in what release 0.1 wrote.
    is_mixed: bool | None = None
    # The id and the sequence number of the last snapshot in which this log changed its rows.
    snapshot: tuple[int, int] | None = None

    @property
    def order(self) -> tuple[int, int]:
        return self.epoch, self.position.number

    @property
    def whole_order(self) -> tuple[int, int]:
        return self.whole_epoch, self.whole.number


def property_name(log_id: str, namespace: str) -> str:
    return f"{_PREFIX}{log_id}.{namespace}"


def positions_in(metadata: Metadata) -> dict[tuple[str, str], TablePosition]:
    """By the log's id and the destination's namespace, since several logs and destinations may meet in one table."""
    found = {}
    for name, value in metadata.properties.items():
        if name.startswith(_PREFIX):
            log_id, _, namespace = name.removeprefix(_PREFIX).partition(".")
            position = msgspec.json.decode(value, type=TablePosition)
            found[log_id, namespace] = _completed(position, metadata) if position.is_mixed is None else position
    return found


def identity(snapshot: Json | None) -> tuple[int, int] | None:
    return (snapshot["snapshot-id"], snapshot.get("sequence-number", 0)) if snapshot else None


def _completed(position: TablePosition, metadata: Metadata) -> TablePosition:
    """Release 0.1 recorded less. The snapshots that have not expired tell the rest."""
    ours, is_mixed = [], False
    for snapshot in metadata.snapshots:
        summary = snapshot.get("summary") or {}
        if CHECKPOINT in summary:
            if int(summary[CHECKPOINT]) <= position.position.number:
                ours.append(snapshot)
        elif summary.get("operation") == "append" and int(summary.get("added-records", 0)):
            is_mixed = True
    last = max(ours, key=lambda snapshot: snapshot["sequence-number"], default=None)
    return replace(position, is_mixed=is_mixed, snapshot=identity(last))
