"""Reads and writes a table's files, on this machine or in S3, by their locations."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow.fs import FileSelector, FileSystem

from oplog.disk import Disk, usable
from oplog.errors import Unloadable

_S3_SCHEMES = ("s3", "s3a", "s3n")
_IN_BACKGROUND_BYTES_MAX = 8 << 20
_CHUNK_BYTES = 1 << 20


class Listed(NamedTuple):
    location: str
    size_bytes: int
    modified_seconds: float


class Storage:
    """`s3` gives a file system to use now, and is told if it is to write. `root` is a local catalog's folder."""

    def __init__(
        self, threads: Executor, disk: Disk, *, s3: Callable[[bool], FileSystem] | None = None, root: Path | None = None
    ) -> None:
        self.disk = disk
        self._root = root
        self._durable_folders: set[Path] = set()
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
        filesystem, path = self.resolve(location, to_write=True)
        if filesystem:
            self._writes.append(self._threads.submit(write_object, filesystem, path, [content]))
        else:
            self.make_folder(folder := Path(path).parent)
            self._unsynced_folders.add(folder)
            self._writes.append(self._threads.submit(self.disk.write_new, Path(path), _chunks(content)))
        if len(content) > _IN_BACKGROUND_BYTES_MAX:
            self.finish_writes()

    def finish_writes(self) -> None:
        """The files can then be read. Their names are not durable yet."""
        writes, self._writes = self._writes, []
        _finish(writes)

    def flush(self) -> None:
        # The files come first, since a sync of a folder covers only those that are in it by then.
        self.finish_writes()
        folders, self._unsynced_folders = self._unsynced_folders, set()
        _finish([self._threads.submit(self.disk.sync_folder, folder) for folder in folders if folder.is_dir()])

    def delete(self, locations: Iterable[str]) -> None:
        with suppress(OSError):  # So that the next flush does not fail over a file that nobody wants.
            self.finish_writes()
        _finish([self._threads.submit(self._delete, *place) for place in list(map(self.resolve, locations))])

    def listed(self, folder: str) -> list[Listed]:
        """The files in it and below it. Links are not followed."""
        filesystem, root = self.resolve(folder)
        if filesystem:
            found = filesystem.get_file_info(FileSelector(root, allow_not_found=True, recursive=True))
            return [
                Listed(folder + file.path.removeprefix(root), file.size, file.mtime_ns / 1e9)
                for file in found
                if file.is_file
            ]
        files = []
        for path in (Path(parent, name) for parent, _, names in os.walk(root) for name in names):
            with suppress(FileNotFoundError):
                status = path.lstat()
                files.append(Listed(f"{folder}/{path.relative_to(root).as_posix()}", status.st_size, status.st_mtime))
        return files

    def remove_empty_folders(self, folder: str) -> None:
        """It and those below it. S3 has no folders."""
        if (root := local_path(folder)) is not None:
            for emptied, _, _ in os.walk(root, topdown=False):
                with suppress(OSError):
                    os.rmdir(emptied)

    def resolve(self, location: str, *, to_write: bool = False) -> tuple[FileSystem | None, str]:
        """The path in S3's file system, or else on this machine."""
        if (path := local_path(location)) is not None:
            return None, str(usable(Path(path)))
        scheme, _, key = location.partition("://")
        if scheme not in _S3_SCHEMES or not self._s3:
            raise Unloadable(f"cannot reach {location}: oplog knows local files and, through a REST catalog, S3.")
        return self._s3(to_write), key

    def make_folder(self, folder: Path) -> None:
        """Durably, with those above it. One that is there may have been made by a process that was then killed."""
        if folder in self._durable_folders and folder.is_dir():
            return
        if self._root in folder.parent.parents or not folder.parent.is_dir():
            self.make_folder(folder.parent)
        self.disk.make_folder(folder)
        self._durable_folders.add(folder)

    def _delete(self, filesystem: FileSystem | None, path: str) -> None:
        if filesystem:
            with suppress(FileNotFoundError):
                filesystem.delete_file(path)
        else:
            self.disk.remove(Path(path))


def local_path(location: str) -> str | None:
    if location.startswith("file:"):
        path = location.removeprefix("file:").removeprefix("//")
        return path[1:] if os.path.splitdrive(path[1:])[0] else path
    return None if "://" in location else location


def is_denied(error: OSError) -> bool:
    """Arrow has no type for S3's refusal."""
    return "ACCESS_DENIED" in str(error)


def write_object(filesystem: FileSystem, path: str, chunks: Iterable[bytes | pa.Buffer]) -> int:
    """Returns its size."""
    with filesystem.open_output_stream(path, compression=None) as stream:
        return sum(map(stream.write, chunks))


def _chunks(content: bytes | pa.Buffer) -> Iterator[bytes]:
    """So that a large file is never copied whole."""
    if isinstance(content, bytes):
        yield content
        return
    for start in range(0, len(content), _CHUNK_BYTES):
        yield bytes(memoryview(content)[start : start + _CHUNK_BYTES])


def _finish(tasks: list[Future[object]]) -> None:
    """Raises the first failure, but only once none of them is still running."""
    wait(tasks)
    for task in tasks:
        task.result()
