"""The tables as they stood at a checkpoint, rebuilt from the log in a temporary DuckDB file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from oplog.disk import Disk
from oplog.errors import OplogError, Unloadable
from oplog.log.ledger import built_after
from oplog.log.reader import Log
from oplog.model import TableName
from replay.choices import logged_naming, require_unpruned
from replay.load.loader import Commit, Loader, LoadOptions
from state.scratch import scratch_folder
from writers.duckdb.writer import DuckDBWriter
from writers.protocol import StoredTable, stored_tables


class Snapshot:
    def __init__(self, log: Log, scratch: Path, options: LoadOptions) -> None:
        self.scratch = scratch
        self.path = scratch / "warehouse.db"
        self._log = log
        self._options = options
        self._begin(0)

    def advance(self, checkpoint: int, after: int | None = None) -> list[Commit]:
        """Returns the commits that changed a shape. It is built from those `after` one: by default, a fresh start."""
        after = built_after(self._log.ledger, checkpoint) if after is None else after
        require_unpruned(self._log, after)
        if after != self._after:
            self.close()
            self.path.unlink(missing_ok=True)
            self._begin(after)
        try:
            return [commit for commit in self._loader.load(checkpoint) if commit.reshaped]
        except Unloadable as error:
            raise OplogError(f"the tables cannot be rebuilt past checkpoint {error.checkpoint - 1}: {error}") from None

    def tables(self) -> dict[TableName, StoredTable]:
        return stored_tables(self.writer, self.scratch)

    def close(self) -> None:
        self._loader.close()
        self.writer.close()

    def _begin(self, after: int) -> None:
        self._after = after
        self.writer = DuckDBWriter(self.path, self._log.id, self.scratch, Disk())
        self._loader = Loader(self._log, self.writer, self._options, max(after, self._log.pruned_to), self.scratch)


@contextmanager
def snapshot(log: Log, options: LoadOptions | None = None) -> Iterator[Snapshot]:
    """Starts empty. Uploaded files are left out."""
    options = replace(options or LoadOptions(logged_naming(log), True), coalesce=True, places_files=False)
    with scratch_folder() as scratch, closing(Snapshot(log, scratch, options)) as made:
        yield made
