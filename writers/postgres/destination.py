"""A schema in a PostgreSQL database as a destination."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from oplog.disk import Disk
from oplog.errors import OplogError
from writers.destination import Destination
from writers.postgres.address import Address, address_from

if TYPE_CHECKING:
    from writers.protocol import Writer


class Postgres(Destination, frozen=True):
    address: Address

    @property
    def label(self) -> str:
        return self.address.label

    @property
    def local_path(self) -> Path | None:
        return None

    @property
    def is_shared(self) -> bool:
        return True

    @property
    def coalesces(self) -> bool:
        return True

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.address.secrets

    def open(self, log_id: str, scratch: Path, disk: Disk | None = None, *, read_only: bool = False) -> "Writer":
        try:
            from writers.postgres.writer import PostgresWriter
        except ImportError as error:
            if find_spec("psycopg") and "libpq" not in str(error):
                raise
            raise OplogError(
                "a PostgreSQL destination needs psycopg. Install oplog with its extra `postgres`, "
                'or run: pip install "psycopg[binary]"'
            ) from None
        return PostgresWriter(self.address, log_id, read_only=read_only)


def postgres_from(url: str, environment: Mapping[str, str]) -> Postgres:
    return Postgres(address_from(url, environment))
