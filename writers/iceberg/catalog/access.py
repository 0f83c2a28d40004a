"""How each table of a REST catalog reaches S3: with the user's credentials, or with those that the catalog vends."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pyarrow.fs import FileSystem

from oplog.errors import OplogError, Unavailable
from oplog.model import TableName
from writers.iceberg.format.metadata import Json
from writers.iceberg.settings import DELEGATION, S3_CREDENTIALS, VENDED
from writers.iceberg.storage import s3

_EXPIRY = "s3.session-token-expires-at-ms"
# So that a file that is begun with them can be finished with them.
_SHARE_OF_THEIR_LIFE_USED = 0.5


@dataclass(frozen=True)
class _Grant:
    properties: Mapping[str, str]
    renews_at: float
    encryption: str


class Access:
    """`reload` has the catalog describe a table again, which ends in `note`."""

    def __init__(self, settings: Mapping[str, str], reload: Callable[[TableName], object]) -> None:
        self._own = {name: value for name, value in settings.items() if name.startswith("s3.")}
        self._is_vended = settings.get(DELEGATION) == VENDED
        self._reload = reload
        self._grants: dict[TableName, _Grant] = {}
        self._filesystems: dict[TableName | None, tuple[Mapping[str, str], FileSystem]] = {}

    def note(self, table: TableName, location: str, catalog_config: Json, described: Json) -> list[str]:
        """Takes what came with a table's description, and returns the credentials that were in it."""
        offers = sorted(described.get("storage-credentials") or (), key=lambda offer: len(offer["prefix"]))
        sent = catalog_config | (described.get("config") or {})
        for offer in offers:
            sent |= offer["config"] if f"{location}/".startswith(offer["prefix"]) else {}
        renews_at = math.inf
        if self._is_vended:
            properties = self._own | sent
            if _EXPIRY in sent:
                now = time.time()
                renews_at = now + _SHARE_OF_THEIR_LIFE_USED * (int(sent[_EXPIRY]) / 1000 - now)
        else:
            properties = {name: sent[name] for name in ("s3.endpoint", "s3.path-style-access") if name in sent}
            properties = self._own if "s3.endpoint" in self._own else properties | self._own
        self._grants[table] = _Grant(properties, renews_at, str(sent.get("s3.sse.type", "none")).lower())
        configs = [sent, *(offer["config"] for offer in offers)]
        return [config[name] for config in configs for name in S3_CREDENTIALS if config.get(name)]

    def filesystem(self, table: TableName, to_write: bool) -> FileSystem:
        if time.time() >= self._grants[table].renews_at:
            self._reload(table)
        properties, encryption = self._grants[table].properties, self._grants[table].encryption
        if to_write and encryption != "none":  # Arrow's file system cannot send the headers.
            raise OplogError(
                f"the catalog asks for server-side encryption (s3.sse.type={encryption}) of table {table}'s files, "
                "which oplog cannot ask S3 for, so it has written none. Make that encryption the bucket's default, "
                "and remove s3.sse.* from the catalog's settings."
            )
        if self._is_vended and not all(map(properties.get, S3_CREDENTIALS[:2])):
            raise Unavailable(
                f"the catalog vended no S3 credentials for table {table}. Have it vend them, or remove {DELEGATION} "
                "and give your own."
            )
        owner = table if self._is_vended else None
        if owner not in self._filesystems or self._filesystems[owner][0] != properties:
            self._filesystems[owner] = properties, s3.filesystem(properties)
        return self._filesystems[owner][1]
