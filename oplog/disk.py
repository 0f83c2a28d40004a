"""Every durable write goes through here, so that a test can stand in a disk that fails."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import BinaryIO


class File:
    """A file open for writing. It is created owner-only."""

    def __init__(self, path: Path) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        self._file = os.fdopen(descriptor, "wb", buffering=0)

    def write(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def truncate(self, size: int) -> None:
        self._file.truncate(size)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Disk:
    def read(self, path: Path) -> BinaryIO:
        return path.open("rb")

    def open(self, path: Path) -> File:
        return File(path)

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def sync_folder(self, folder: Path) -> None:
        if os.name != "nt":  # Windows cannot open a folder; NTFS journals its entries.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def make_folder(self, folder: Path) -> None:
        """Syncs even if it is there, since whoever made it may have been killed before doing so."""
        folder.mkdir(mode=0o700, exist_ok=True)
        self.sync_folder(folder.parent)

    def replace(self, path: Path, data: bytes) -> None:
        """After a crash the file holds its old bytes or these; once this returns, these."""
        partial = path.with_name(f".{path.name}.partial")
        self.write_new(partial, [data])
        self.rename(partial, path)
        self.sync_folder(path.parent)

    def write_new(self, path: Path, chunks: Iterable[bytes]) -> None:
        """Its bytes are durable once this returns. Its name is not, until its folder is synced."""
        self.remove(path)
        with closing(self.open(path)) as file:
            offset = 0
            for chunk in chunks:
                file.write(offset, chunk)
                offset += len(chunk)
            file.sync()
