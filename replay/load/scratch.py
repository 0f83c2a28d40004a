"""The tables at a checkpoint, folded from its line into a DuckDB file of their own."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from oplog.disk import Disk
from oplog.errors import Unloadable
from oplog.log.reader import Log
from oplog.model import Position, TableName
from replay.load.loader import Commit, Loader, LoadOptions
from replay.load.reading import Undeliverable, check_whole, redeclarations_on, whole_line
from writers.duckdb.writer import DuckDBWriter
from writers.protocol import StoredTable, stored_tables


class ScratchTables:
    """Uploaded files are left out. `reshapings` are the commits that changed a shape."""

    def __init__(self, log: Log, scratch: Path) -> None:
        self.path = scratch / f"{uuid4().hex}.db"
        self.writer = DuckDBWriter(self.path, log.id, scratch, Disk())
        self.reshapings: list[Commit] = []
        self._log = log
        self._scratch = scratch

    def fold(self, number: int, options: LoadOptions) -> None:
        log, line = self._log, self._log.lines.line(number)
        check_whole(log, line)
        redeclarations = [*redeclarations_on(log, line), *options.redeclarations]
        options = replace(options, coalesce=True, places_files=False, redeclarations=redeclarations)
        with closing(Loader(self.writer, options, Position(), self._scratch)) as loader:
            loader.take(whole_line(log, line))
            try:
                self.reshapings = [commit for commit in loader.load() if commit.reshaped]
            except Unloadable as error:
                raise Undeliverable(f"checkpoint {error.checkpoint} cannot be folded: {error}".rstrip(".")) from None

    def tables(self) -> dict[TableName, StoredTable]:
        return stored_tables(self.writer, self._scratch)

    def close(self) -> None:
        self.writer.close()
        self.path.unlink(missing_ok=True)


@contextmanager
def scratch_tables(log: Log, number: int, options: LoadOptions, scratch: Path) -> Iterator[ScratchTables]:
    with closing(ScratchTables(log, scratch)) as tables:
        tables.fold(number, options)
        yield tables
