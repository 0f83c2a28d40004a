"""Full compaction, the expiry of snapshots, and the removal of the files that only those used."""

import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import msgspec

from oplog.errors import Conflict, Unloadable
from oplog.model import TableName
from writers.iceberg.format import manifests
from writers.iceberg.format.metadata import MAIN, Metadata, TableCommit, now_ms
from writers.iceberg.table import compaction
from writers.iceberg.table.draft import Draft
from writers.iceberg.table.table import Table
from writers.iceberg.view import View
from writers.iceberg.writer import IcebergWriter

_CONFLICTS_MAX = 10
_Result = TypeVar("_Result")


class TableUpkeep(msgspec.Struct):
    """Files are data and delete files. If the table was left alone, `refusal` says why."""

    table: str
    files_before: int = 0
    files_after: int = 0
    expired_snapshots: int = 0
    deleted_files: int = 0
    refusal: str | None = None


def maintain(writer: IcebergWriter, age_seconds: float) -> Iterator[TableUpkeep]:
    """Each table that oplog has written as part of this destination. A sync may be running."""
    with writer.viewing() as view:
        names = sorted(view.positions.written)
    for name in names:
        try:
            files = _despite_conflicts(writer, name, partial(_compact, writer))
            expiry = _despite_conflicts(writer, name, partial(_expire, writer, age_seconds))
            yield TableUpkeep(str(name), *files, *expiry)
        except Unloadable as error:
            yield TableUpkeep(str(name), refusal=str(error))


def _despite_conflicts(writer: IcebergWriter, name: TableName, step: Callable[[View, Table], _Result]) -> _Result:
    for conflicts in range(_CONFLICTS_MAX):
        try:
            with writer.viewing() as view:
                if (table := view.table(name)) is None:
                    raise Unloadable(f"table {name} has been dropped.")
                return step(view, table)
        except Conflict:
            time.sleep(random.uniform(0, 0.05 * conflicts))
    raise Conflict(f"another writer keeps changing table {name}. Try again when it is done.")


def _compact(writer: IcebergWriter, view: View, table: Table) -> tuple[int, int]:
    table.check()
    draft = Draft(table)
    if files := compaction.in_full(table):
        with draft.discarding_on_failure():
            draft.compact(files)
            table.storage.flush()
        try:
            view.follow(draft.table, writer.catalog.commit(draft.as_commit()))
        except (Conflict, Unloadable):
            draft.discard_unless_in(writer.catalog)
            raise
    return len(table.entries), len(draft.table.entries)


def _expire(writer: IcebergWriter, age_seconds: float, view: View, table: Table) -> tuple[int, int]:
    before = table.metadata
    expired = _expired(before, now_ms() - 1000 * age_seconds)
    if not expired or not before.may_delete_files:
        return 0, 0
    update = {"action": "remove-snapshots", "snapshot-ids": sorted(expired)}
    after = writer.catalog.commit(TableCommit(table.name, before, [update]))
    view.follow(table, after)
    # What the catalog now has decides, not what we asked for.
    staying = {snapshot["snapshot-id"] for snapshot in after.snapshots}
    gone = [snapshot for snapshot in before.snapshots if snapshot["snapshot-id"] not in staying]
    unused = manifests.files_of(table.storage, gone) - manifests.files_of(table.storage, after.snapshots)
    # Files that were added to the table from elsewhere are not ours to delete, and neither are uploads.
    ours = [file for file in unused if file.startswith((f"{after.location}/data/", f"{after.location}/metadata/"))]
    table.storage.delete(ours)
    return len(gone), len(ours)


def _expired(metadata: Metadata, until_ms: float) -> set[int]:
    """Never the current snapshot, nor one that a tag or a branch names or asks to keep."""
    parents = {snapshot["snapshot-id"]: snapshot.get("parent-snapshot-id") for snapshot in metadata.snapshots}
    expired = {snapshot["snapshot-id"] for snapshot in metadata.snapshots if snapshot["timestamp-ms"] <= until_ms}
    kept_by_default = int(metadata.properties.get("history.expire.min-snapshots-to-keep", 1))
    refs = {MAIN: {"snapshot-id": metadata.json.get("current-snapshot-id")}} | (metadata.json.get("refs") or {})
    for ref in refs.values():
        snapshot_id = ref["snapshot-id"]
        for _ in range(min(max(ref.get("min-snapshots-to-keep") or kept_by_default, 1), len(parents))):
            expired.discard(snapshot_id)
            snapshot_id = parents.get(snapshot_id)
    return expired
