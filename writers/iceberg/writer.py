"""Commits a change set to an Iceberg catalog: to all its tables at once, or one by one if the catalog must."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa

from oplog.errors import Conflict, Unavailable, Unloadable
from oplog.model import Position, TableName
from writers.iceberg import uploads
from writers.iceberg.catalog.protocol import Catalog
from writers.iceberg.format import schemas
from writers.iceberg.format.metadata import Json, Metadata
from writers.iceberg.format.positions import TablePosition
from writers.iceberg.table.draft import Draft
from writers.iceberg.table.finder import Finder
from writers.iceberg.table.table import Known, Table
from writers.iceberg.view import View
from writers.protocol import ChangeSet, Contents, Shape, TableChange
from writers.spool import Spool

_THREADS = 8


class IcebergWriter:
    """It looks at the catalog once, and again after any failure. A commit on a stale view is such a failure."""

    def __init__(self, open_catalog: Callable[[Executor], Catalog], namespace: str, log_id: str, scratch: Path) -> None:
        self.default_schema = namespace
        self._log_id = log_id
        self._threads = ThreadPoolExecutor(_THREADS, "oplog-iceberg")
        self.catalog = open_catalog(self._threads)
        self._finder = Finder(scratch)
        self._known: dict[TableName, Known] = {}
        self._view: View | None = None
        self._tables_read: dict[TableName, Metadata] = {}
        self._tables_with_uploads: set[TableName] = set()
        self._tables_known_to_take_uploads: set[TableName] = set()

    def contents(self) -> Contents:
        self._tables_read.clear()
        with self.viewing() as view:
            return view.contents()

    def shape(self, table: TableName) -> Shape | None:
        with self.viewing() as view:
            return stored.shape if (stored := view.table(table)) else None

    def read(self, table: TableName, keys: Spool | None = None) -> Iterator[pa.RecordBatch]:
        with self.viewing() as view:
            stored = view.table(table)
            assert stored
            self._tables_read[table] = stored.metadata
            yield from stored.read(keys)

    def commit(self, changes: ChangeSet) -> Position:
        with self.viewing() as view:
            if view.contents().position != changes.previous:
                raise Conflict(f"the destination is no longer at checkpoint {changes.previous.number}")
            self._check_tables_only_read(changes)
            if not changes.tables:
                self._check_stores(view, [])
                return self._move_position(view, changes)
            view.namespaces.prepare((change.table.schema for change in changes.tables), changes.naming)
            drafts = [Draft(self._base(view, change)) for change in changes.tables]
            with ExitStack() as until_all_are_written:
                for draft, change in zip(drafts, changes.tables, strict=True):
                    until_all_are_written.enter_context(draft.discarding_on_failure())
                    draft.put(change, changes.position.number)
                for draft in drafts:
                    draft.table.storage.flush()
                self._check_stores(view, drafts)
            self._commit_drafts(view, drafts, changes)
        return changes.position

    def check_files(self, files: Sequence[tuple[TableName, str]]) -> None:
        self._tables_with_uploads = {table for table, _ in files}
        with self.viewing() as view:
            uploads.check_paths((self._location(view, table), path) for table, path in files)

    def put_file(self, table: TableName, path: str, chunks: Iterable[bytes]) -> None:
        with self.viewing() as view:
            if stored := view.table(table):  # Else the user has dropped it since, and its files have no place.
                uploads.put(stored, path, chunks)

    def where(self, tables: Sequence[TableName]) -> str:
        namespaces = list(dict.fromkeys(table.schema for table in tables)) or [self.default_schema]
        return self.catalog.where(namespaces, tables[0] if tables else None)

    def close(self) -> None:
        self._view = None
        self._known.clear()
        self._threads.shutdown(cancel_futures=True)
        self._finder.close()
        self.catalog.close()

    @contextmanager
    def viewing(self) -> Iterator[View]:
        """Any failure inside forgets the view, and comes out as one of our errors, with no credential in it."""
        try:
            if self._view is None:
                self._view = View(
                    self.catalog, self.default_schema, self._log_id, self._finder, self._known, self._threads
                )
            yield self._view
        except GeneratorExit:
            raise
        except BaseException as error:
            self._view = None
            if isinstance(error, Unavailable | Unloadable):
                raise type(error)(self.catalog.masked(str(error))) from None
            if isinstance(error, OSError | pa.ArrowException | msgspec.DecodeError | duckdb.OperationalError):
                self._finder.close()
                raise Unavailable(self.catalog.masked(f"cannot use the tables' files: {error}")) from None
            raise

    def _location(self, view: View, table: TableName) -> str:
        return stored.metadata.location if (stored := view.table(table)) else self.catalog.likely_location(table)

    def _base(self, view: View, change: TableChange) -> Table:
        if (stored := view.table(change.table)) is None:
            return view.version(change.table, self.catalog.stage(change.table, schemas.first_schema(change.shape)))
        stored.check()
        return stored

    def _commit_drafts(self, view: View, drafts: list[Draft], changes: ChangeSet) -> None:
        def marked(whole: Position) -> Json:
            return self._mark(changes, changes.position, whole)

        # A catalog is most likely to refuse a new table, so those go first.
        waiting = sorted(drafts, key=lambda draft: not draft.base.metadata.is_staged)
        try:
            commits = [draft.as_commit(marked(changes.position)) for draft in waiting]
            if len(commits) > 1 and (versions := self.catalog.commit_together(commits)):
                for draft, metadata in zip(waiting, versions, strict=True):
                    view.follow(draft.table, metadata)
                return
            while waiting:
                whole = changes.position if len(waiting) == 1 else changes.previous
                view.follow(waiting[0].table, self.catalog.commit(waiting[0].as_commit(marked(whole))))
                del waiting[0]
        except (Conflict, Unloadable) as error:
            for draft in waiting:
                draft.discard_unless_in(self.catalog)
            if len(waiting) < len(drafts):  # It is too late to set the checkpoint aside; the caller must look again.
                raise Conflict(str(error)) from None
            raise

    def _check_tables_only_read(self, changes: ChangeSet) -> None:
        """An update that found no row changes nothing, so no requirement would notice that the row is there by now."""
        for table in self._tables_read.keys() - {change.table for change in changes.tables}:
            now = self.catalog.load(table)
            if not now or now.version != self._tables_read[table].version:
                raise Conflict(f"another writer changed table {table} first")

    def _check_stores(self, view: View, drafts: Sequence[Draft]) -> None:
        """The rest of `check_files`, which has to wait until new tables have a location."""
        drafted = {draft.table.name: draft.table for draft in drafts}
        for name in self._tables_with_uploads - self._tables_known_to_take_uploads:
            if table := drafted.get(name) or view.table(name):
                uploads.check_store(table)
                self._tables_known_to_take_uploads.add(name)

    def _move_position(self, view: View, changes: ChangeSet) -> Position:
        """With no snapshot, in any one table. Else operations that changed nothing would seem never to have come."""
        name = max(view.marks, key=lambda name: view.marks[name].whole, default=None) or min(view.written, default=None)
        if name is None or (table := view.table(name)) is None:
            return changes.previous
        own = max(changes.position, view.marks[name].position if name in view.marks else changes.position)
        view.follow(table, self.catalog.commit(Draft(table).as_commit(self._mark(changes, own, changes.position))))
        return changes.position

    def _mark(self, changes: ChangeSet, position: Position, whole: Position) -> Json:
        return TablePosition(position, whole, changes.naming, changes.replay_options).update(
            self._log_id, self.default_schema
        )
