"""What a destination's tables record of one log, and what a commit has them record next."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from oplog.model import Naming, Position, TableName
from writers.iceberg.format.metadata import Json, Metadata, set_properties
from writers.iceberg.format.positions import TablePosition, positions_in, property_name
from writers.iceberg.format.rollback import is_rolled_back
from writers.iceberg.storage.files import Storage
from writers.protocol import ChangeSet


class Positions:
    """`recorded` has this log's position in each table, and `written` the tables in which any log has one."""

    def __init__(self, log_id: str, home: str) -> None:
        self.recorded: dict[TableName, TablePosition] = {}
        self.written: dict[TableName, Naming] = {}
        self.own: set[TableName] = set()
        self.mixed: set[TableName] = set()
        self.rolled_back: set[TableName] = set()
        self._ours = log_id, home

    def see(self, table: TableName, metadata: Metadata, storage: Storage) -> None:
        positions = positions_in(metadata)
        self.forget(table)
        for (_, namespace), position in positions.items():
            if namespace == self._ours[1]:
                self.written[table] = position.naming
        if (ours := positions.pop(self._ours, None)) is None:
            return
        self.recorded[table] = ours
        if ours.is_written:
            self.own.add(table)
            if ours.is_mixed or any(other.is_written for other in positions.values()):
                self.mixed.add(table)
            if ours.snapshot and is_rolled_back(metadata, storage, ours.snapshot):
                self.rolled_back.add(table)

    def forget(self, table: TableName) -> None:
        self.recorded.pop(table, None)
        self.written.pop(table, None)
        for tables in (self.own, self.mixed, self.rolled_back):
            tables.discard(table)

    def latest(self) -> TablePosition | None:
        """The recorded position that is furthest on, which is the destination's."""
        return max(self.recorded.values(), key=lambda position: (position.whole_order, position.order), default=None)

    def ahead_of(self, latest: TablePosition) -> dict[TableName, Position]:
        order = latest.whole_order
        return {table: recorded.position for table, recorded in self.recorded.items() if recorded.order > order}

    def update(self, position: TablePosition) -> Json:
        return set_properties({property_name(*self._ours): msgspec.json.encode(position).decode()})

    def text_in(self, metadata: Metadata) -> str | None:
        return metadata.properties.get(property_name(*self._ours))


class Step:
    """The positions that one commit records. They say that it is half made, until one of them is `finished`."""

    def __init__(self, positions: Positions, changes: ChangeSet) -> None:
        self._recorded = dict(positions.recorded)
        self._changes = changes
        latest = positions.latest()
        self._ahead = positions.ahead_of(latest) if latest else {}
        self._epoch = old_epoch = latest.whole_epoch if latest else 0
        if changes.position.number <= changes.previous.number:
            self._epoch = 1 + max([old_epoch, *(recorded.epoch for recorded in self._recorded.values())])
        # A destination stays the result of a partial replay until a commit that says otherwise is whole.
        options = changes.replay_options or (latest.replay_options if latest else "")
        self._unchanged = TablePosition(
            changes.previous,
            changes.previous,
            changes.naming,
            options,
            epoch=old_epoch,
            whole_epoch=old_epoch,
            is_written=False,
            is_mixed=False,
        )

    def unchanged(self, table: TableName) -> TablePosition:
        """For a table whose rows stay as they are. It now has the destination's position too."""
        if (old := self._recorded.get(table)) is None:
            return self._unchanged
        now = self._unchanged
        position = replace(old, whole=now.whole, whole_epoch=now.whole_epoch, replay_options=now.replay_options)
        if table in self._ahead and self._epoch != now.whole_epoch and old.position != self._changes.position:
            # A new epoch would make it seem to have been caught up with.
            is_further = old.position.number > self._changes.position.number
            return replace(position, epoch=self._epoch if is_further else self._epoch + 1)
        return position

    def still_ahead(self) -> Collection[TableName]:
        """The tables that have to record that they are ahead again, or this commit would hide it."""
        return [table for table in self._ahead if self.unchanged(table).epoch != self._recorded[table].epoch]

    def adopted(self, table: TableName, snapshot: tuple[int, int] | None) -> TablePosition:
        return replace(self.unchanged(table), is_written=True, is_mixed=True, snapshot=snapshot)

    def changed(self, table: TableName, snapshot: tuple[int, int] | None, *, had_rows: bool) -> TablePosition:
        old, changes = self._recorded.get(table, self._unchanged), self._changes
        is_mixed = table in changes.adopted or (bool(old.is_mixed) if old.is_written else had_rows)
        # A table that is rebuilt where the destination stands is not ahead of it.
        epoch = self._unchanged.epoch if changes.position == changes.previous else self._epoch
        return replace(
            self._unchanged,
            position=changes.position,
            epoch=epoch,
            is_written=True,
            is_mixed=is_mixed,
            snapshot=snapshot,
        )

    def finished(self, position: TablePosition) -> TablePosition:
        changes = self._changes
        return replace(
            position,
            whole=changes.position,
            whole_epoch=self._epoch,
            naming=changes.naming,
            replay_options=changes.replay_options,
        )
