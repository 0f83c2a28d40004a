"""Names a destination without opening it. Light to import, since the connector's process does so."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from writers.iceberg.writer import IcebergWriter
    from writers.protocol import Writer

DEFAULT_SCHEMA = "tester"


class DuckDBFile(Struct, frozen=True, tag=True):
    path: str

    @property
    def label(self) -> str:
        return self.path


class LocalIceberg(Struct, frozen=True, tag=True):
    folder: str

    @property
    def path(self) -> str:
        return self.folder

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
    if isinstance(destination, DuckDBFile):
        from writers.duckdb.writer import DuckDBWriter

        return DuckDBWriter(Path(destination.path), log_id, scratch)
    return open_iceberg(destination, log_id, scratch)


def open_iceberg(destination: LocalIceberg | RestCatalog, log_id: str, scratch: Path) -> "IcebergWriter":
    from writers.iceberg.writer import IcebergWriter

    if isinstance(destination, LocalIceberg):
        from writers.iceberg.local import LocalCatalog

        return IcebergWriter(partial(LocalCatalog, Path(destination.folder)), DEFAULT_SCHEMA, log_id, scratch)
    from writers.iceberg.rest import RestClient

    settings = destination.settings
    return IcebergWriter(partial(RestClient, settings, destination.secrets), settings["namespace"], log_id, scratch)
