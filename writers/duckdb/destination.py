"""A DuckDB file as a destination."""

from pathlib import Path
from typing import TYPE_CHECKING

from oplog.disk import Disk
from oplog.errors import OplogError
from writers.destination import Destination

if TYPE_CHECKING:
    from writers.protocol import Writer


class DuckDBFile(Destination, frozen=True):
    path: str

    @property
    def label(self) -> str:
        return self.path

    @property
    def local_path(self) -> Path | None:
        return Path(self.path)

    @property
    def is_shared(self) -> bool:
        return False

    @property
    def coalesces(self) -> bool:
        return True

    @property
    def secrets(self) -> tuple[str, ...]:
        return ()

    def open(self, log_id: str, scratch: Path, disk: Disk | None = None, *, read_only: bool = False) -> "Writer":
        from writers.duckdb.writer import DuckDBWriter

        if read_only and not Path(self.path).exists():
            raise OplogError(f"there is no destination at {self.label}. Check the path.")
        return DuckDBWriter(Path(self.path), log_id, scratch, disk or Disk(), read_only=read_only)
