"""A replay's uploaded files, which are compared by their digests."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from writers.duckdb.files import uploads_of

# For each file of one table, by its path.
Digests = dict[str, str]


class UploadChange(Struct):
    """`change` is added, changed or deleted."""

    table: str
    path: str
    change: str


def digests_by_table(warehouse: Path) -> dict[str, Digests]:
    found = {}
    for folder in sorted(uploads_of(warehouse).glob("*/*")):
        if files := sorted(path for path in folder.rglob("*") if path.is_file()):
            table = f"{folder.parent.name}.{folder.name}"
            found[table] = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
    return found


def upload_changes(approved: Mapping[str, Digests | None], found: Mapping[str, Digests]) -> Iterator[UploadChange]:
    for table in sorted(approved.keys() | found.keys()):
        if (old := approved.get(table, {})) is None:
            continue
        new = found.get(table, {})
        for path in old | new:
            if old.get(path) != new.get(path):
                yield UploadChange(table, path, "added" if path not in old else "changed" if path in new else "deleted")


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
