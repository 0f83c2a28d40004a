"""Names a destination without opening it. Light to import, since the connector's process does so."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from writers.protocol import Writer


class DuckDBFile(Struct, frozen=True, tag=True):
    path: str

    @property
    def label(self) -> str:
        return self.path


class LocalIceberg(Struct, frozen=True, tag=True):
    folder: str

    @property
    def label(self) -> str:
        return f"iceberg:{self.folder}"


class RestCatalog(Struct, frozen=True, tag=True):
    """`settings` are checked and have their variables filled in. They hold credentials, which `secrets` lists."""

    label: str
    settings: dict[str, str]
    secrets: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"RestCatalog({self.label!r})"


Destination = DuckDBFile | LocalIceberg | RestCatalog


def open_writer(destination: Destination, log_id: str, scratch: Path) -> "Writer":
    """Opens the destination for one log, creating it if need be. `scratch` is an existing folder for spills."""
    from writers.duckdb.writer import DuckDBWriter

    assert isinstance(destination, DuckDBFile)
    return DuckDBWriter(Path(destination.path), log_id, scratch)
