"""A destination's tables as they were last seen. It is loaded once, and then follows our own commits."""

from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

from oplog.errors import OplogError, Unloadable
from oplog.model import Naming, Position, TableName
from writers.iceberg.catalog.namespaces import Namespaces
from writers.iceberg.catalog.protocol import Catalog, Forbidden
from writers.iceberg.format.metadata import Metadata
from writers.iceberg.format.positions import TablePosition, marks_of
from writers.iceberg.table.finder import Finder
from writers.iceberg.table.table import Known, Table
from writers.protocol import Contents


class View:
    """A table belongs to the destination if it is in its namespace, or carries a mark that names that namespace."""

    def __init__(
        self, catalog: Catalog, home: str, log_id: str, finder: Finder, known: dict[TableName, Known], threads: Executor
    ) -> None:
        self.namespaces = Namespaces(catalog, home)
        self.marks: dict[TableName, TablePosition] = {}
        self.written: dict[TableName, Naming] = {}  # The tables that any log has marked.
        self._catalog = catalog
        self._log_id = log_id
        self._finder = finder
        self._known = known
        self._threads = threads
        self._tables: dict[TableName, Table | OplogError | None] = {}
        self._survey(self.namespaces.listed())
        self._survey(self.namespaces.unlisted(self._naming()))
        self._try_storage()

    def contents(self) -> Contents:
        home = self.namespaces.home
        tables = frozenset(name for name, table in self._tables.items() if table and name.schema == home)
        last = max(self.marks.values(), key=lambda mark: mark.whole, default=None)
        position = last.whole if last else Position()
        ahead = {name: mark.position for name, mark in self.marks.items() if mark.position.number > position.number}
        return Contents(
            position, self._naming(), last.replay_options if last else "", tables.union(self.written), ahead
        )

    def table(self, name: TableName) -> Table | None:
        """Raises what loading it raised: a table that we cannot load matters only once it is touched."""
        if name not in self._tables:
            self._see(name, self._catalog.load(name))
        if isinstance(table := self._tables[name], OplogError):
            raise table
        return table

    def version(self, name: TableName, metadata: Metadata) -> Table:
        return Table(name, metadata, self._catalog.storage(name), self._finder, self._known.setdefault(name, Known()))

    def follow(self, committed: Table, metadata: Metadata) -> None:
        """`committed` is the table as we made it, and `metadata` the catalog's account of the same."""
        is_same = metadata.version[1:] == committed.metadata.version[1:]
        self._add(replace(committed, metadata=metadata, listed=committed.listed if is_same else None))
        if committed.listed is not None:
            committed.known.keep_only(committed.listed)

    def _naming(self) -> Naming | None:
        has_tables = any(name.schema == self.namespaces.home for name in self._tables)
        return next(iter(self.written.values()), None) or self.namespaces.naming(has_tables)

    def _try_storage(self) -> None:
        """So that credentials that S3 does not take are known before a connector runs."""
        table = self.table(min(self.marks)) if self.marks else None
        if table and table.metadata.snapshot:
            table.storage.read(table.metadata.snapshot["manifest-list"])

    def _survey(self, namespaces: Iterable[str]) -> None:
        def tables_in(namespace: str) -> list[TableName]:
            with suppress(*([] if namespace in self.namespaces.listed() else [Forbidden])):
                return self._catalog.tables(namespace)
            return []

        def load(name: TableName) -> Metadata | OplogError | None:
            try:
                return self._catalog.load(name)
            except (Forbidden, Unloadable) as error:
                return error

        names = [name for names in self._threads.map(tables_in, namespaces) for name in names]
        for name, metadata in zip(names, self._threads.map(load, names), strict=True):
            self._see(name, metadata)

    def _see(self, name: TableName, metadata: Metadata | OplogError | None) -> None:
        if isinstance(metadata, Metadata):
            self._add(self.version(name, metadata))
        else:
            self._tables[name] = metadata

    def _add(self, table: Table) -> None:
        self._tables[table.name] = table
        for log_id, mark in marks_of(table.metadata, self.namespaces.home):
            self.written[table.name] = mark.naming
            if log_id == self._log_id:
                self.marks[table.name] = mark
