"""Names a destination without opening it. Light to import, since the connector's process does so."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from oplog.disk import Disk
from oplog.errors import OplogError
from writers.upkeep import TableUpkeep

if TYPE_CHECKING:
    from writers.protocol import Writer


class Destination(Struct, frozen=True, tag=True):
    """Each kind answers all of these for itself. No property has a default, since a wrong one would leak."""

    @property
    def label(self) -> str:
        """How it is shown, and known again in the log. It holds no secret."""
        raise NotImplementedError

    @property
    def local_path(self) -> Path | None:
        """The file or folder on this machine that holds all of it, if there is one."""
        raise NotImplementedError

    @property
    def is_shared(self) -> bool:
        """Whether other people read it. Then it gets only the rows that were sent to it, or replayed to it."""
        raise NotImplementedError

    @property
    def coalesces(self) -> bool:
        """Whether checkpoints that are already waiting share a commit, without being asked to."""
        raise NotImplementedError

    @property
    def secrets(self) -> tuple[str, ...]:
        """What no message may show."""
        raise NotImplementedError

    def open(self, log_id: str, scratch: Path, disk: Disk | None = None, *, read_only: bool = False) -> "Writer":
        """Opens it for one log. `scratch` is an existing folder for spills, and local files go through `disk`.

        It is created if need be. With `read_only` nothing is created or changed, and one that is missing is an error.
        """
        raise NotImplementedError

    def maintain(self, scratch: Path, age_seconds: float | None) -> Iterator[TableUpkeep]:
        """Does the upkeep that this kind needs, a table at a time. Most kinds look after themselves."""
        raise OplogError(f"{self.label} is not Iceberg, so it needs no upkeep. Give iceberg:DIR or a .json file.")
