"""Names a destination without opening it. Light to import, since the connector's process does so."""

import os
from collections.abc import Callable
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


def parse_destination(text: str, project: Path, warn: Callable[[str], None]) -> Destination:
    """`iceberg:DIR`, a destination file ending in `.json`, or any other path for a DuckDB file."""
    if text.startswith("iceberg:"):
        return LocalIceberg(_absolute(text.removeprefix("iceberg:")))
    return DuckDBFile(_absolute(text))


def _absolute(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def open_writer(destination: Destination, log_id: str, scratch: Path) -> "Writer":
    """Opens the destination for one log, creating it if need be. `scratch` is an existing folder for spills."""
    from writers.duckdb.writer import DuckDBWriter

    assert isinstance(destination, DuckDBFile)
    return DuckDBWriter(Path(destination.path), log_id, scratch)
