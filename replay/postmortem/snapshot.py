"""The tables as they stood at a checkpoint, rebuilt from the log in a temporary DuckDB file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from oplog.errors import OplogError, Unloadable
from oplog.log.reader import Log
from oplog.model import TableName
from replay.loader import Commit, Loader, LoadOptions
from replay.postmortem.choices import logged_naming, require_unpruned
from writers.duckdb.writer import DuckDBWriter
from writers.protocol import Shape
from writers.rows import Rows, scratch_folder


class Snapshot:
    def __init__(self, log: Log, scratch: Path, options: LoadOptions, after: int) -> None:
        self.scratch = scratch
        self.path = scratch / "warehouse.db"
        self.writer = DuckDBWriter(self.path, log.id, scratch)
        self._log = log
        self._after = after
        self._loader = Loader(log, self.writer, options, max(after, log.pruned_to), scratch)

    def advance(self, checkpoint: int) -> list[Commit]:
        """Returns the commits that changed a shape."""
        require_unpruned(self._log, self._after)
        try:
            return [commit for commit in self._loader.load(checkpoint) if commit.reshaped]
        except Unloadable as error:
            raise OplogError(f"the tables cannot be rebuilt past checkpoint {error.checkpoint - 1}: {error}") from None

    def tables(self) -> dict[TableName, tuple[Shape, Rows]]:
        shapes = {table: self.writer.shape(table) for table in sorted(self.writer.contents().tables)}
        return {
            table: (shape, Rows(shape.arrow_schema, self.scratch, self.writer.read(table)))
            for table, shape in shapes.items()
            if shape
        }

    def close(self) -> None:
        self._loader.close()
        self.writer.close()


@contextmanager
def snapshot(log: Log, options: LoadOptions | None = None, after: int = 0) -> Iterator[Snapshot]:
    """Starts empty, and does without the checkpoints up to `after`. Uploaded files are left out."""
    options = replace(options or LoadOptions(logged_naming(log), True), coalesce=True, places_files=False)
    with scratch_folder() as scratch, closing(Snapshot(log, scratch, options, after)) as made:
        yield made
