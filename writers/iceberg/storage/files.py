"""Reads and writes a table's files, on this machine or in S3, by their locations."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow.fs import FileSystem

from oplog.disk import Disk
from oplog.errors import Unloadable

_S3_SCHEMES = ("s3", "s3a", "s3n")
_IN_BACKGROUND_BYTES_MAX = 8 << 20


class Storage:
    """`s3` gives a file system whose credentials are good now."""

    def __init__(self, threads: Executor, s3: Callable[[], FileSystem] | None = None) -> None:
        self._threads = threads
        self._s3 = s3
        self._writes: list[Future[object]] = []
        self._unsynced_folders: set[Path] = set()

    def open(self, location: str) -> pa.NativeFile:
        filesystem, path = self.resolve(location)
        return filesystem.open_input_file(path) if filesystem else pa.OSFile(path)

    def read(self, location: str) -> bytes:
        with self.open(location) as file:
            return bytes(file.read())

    def write(self, location: str, content: bytes | pa.Buffer) -> None:
        """A new file, which is there and durable only after `flush`. A commit's many small files go side by side."""
        filesystem, path = self.resolve(location)
        if filesystem:
            self._writes.append(self._threads.submit(write_object, filesystem, path, [content]))
        else:
            self._make_folder(Path(path).parent)
            self._writes.append(self._threads.submit(_write_file, path, content))
        if len(content) > _IN_BACKGROUND_BYTES_MAX:
            self.flush()

    def flush(self) -> None:
        self._writes += [self._threads.submit(Disk().sync_folder, folder) for folder in self._unsynced_folders]
        writes, self._writes, self._unsynced_folders = self._writes, [], set()
        wait(writes)
        for write in writes:
            write.result()

    def delete(self, locations: Iterable[str]) -> None:
        with suppress(OSError):  # Whoever flushes next is not to hear of a file that nobody wants.
            self.flush()
        for _ in self._threads.map(lambda place: _delete(*place), list(map(self.resolve, locations))):
            pass

    def resolve(self, location: str) -> tuple[FileSystem | None, str]:
        """The path in S3's file system, or else on this machine."""
        if (path := local_path(location)) is not None:
            return None, path
        scheme, _, key = location.partition("://")
        if scheme not in _S3_SCHEMES or not self._s3:
            raise Unloadable(f"cannot reach {location}: oplog knows local files and, through a REST catalog, S3.")
        return self._s3(), key

    def _make_folder(self, folder: Path) -> None:
        self._unsynced_folders.add(folder)
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)


def local_path(location: str) -> str | None:
    if location.startswith("file:"):
        path = location.removeprefix("file:").removeprefix("//")
        return path[1:] if os.path.splitdrive(path[1:])[0] else path
    return None if "://" in location else location


def _write_file(path: str, content: bytes | pa.Buffer) -> None:
    with open(path, "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_object(filesystem: FileSystem, path: str, chunks: Iterable[bytes | pa.Buffer]) -> int:
    """Returns its size."""
    with filesystem.open_output_stream(path, compression=None) as stream:
        return sum(map(stream.write, chunks))


def _delete(filesystem: FileSystem | None, path: str) -> None:
    with suppress(FileNotFoundError):
        (filesystem.delete_file if filesystem else os.remove)(path)
