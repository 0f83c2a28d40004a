"""Places uploaded files in `uploads/`, under their table's location."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from uuid import uuid4

from pyarrow.fs import FileType

from oplog.errors import Unloadable
from writers import uploads
from writers.iceberg.storage.files import local_path, write_object
from writers.iceberg.table.table import Table

_S3_KEY_BYTES_MAX = 1024
# S3 copies at most 5 GB in one request, and says next to nothing meanwhile, which we would take for a hang.
_S3_COPY_BYTES_MAX = 1 << 30
_CHUNK_BYTES = 8 << 20


def check_paths(files: Iterable[tuple[str, str]]) -> None:
    """Each is a table's location and an upload's path."""
    local = []
    for location, path in files:
        parts = uploads.safe_parts(path)
        if (folder := local_path(location)) is not None:
            local.append((Path(folder, "uploads"), parts))
        elif len("/".join([*location.split("/")[3:], "uploads", *parts]).encode()) > _S3_KEY_BYTES_MAX:
            raise Unloadable(f"cannot upload to {path}: the path is too long for S3. Give the file another path.")
    uploads.check_local(local)


def check_store(table: Table) -> None:
    """A bucket that is made for tables may take only Iceberg's own files, and only trying tells."""
    filesystem, root = table.storage.resolve(f"{table.metadata.location}/uploads")
    if not filesystem:
        return
    try:
        write_object(filesystem, trial := _partial(root), [b"oplog"])
    except OSError as error:
        if "ACCESS_DENIED" not in str(error):
            raise
        raise Unloadable(
            f"cannot upload files for table {table.name}: S3 denies writing to {table.metadata.location}/uploads, as "
            "table buckets do. Use a warehouse in an ordinary bucket, or emit the rows without files."
        ) from None
    with suppress(OSError):
        filesystem.delete_file(trial)


def put(table: Table, path: str, chunks: Iterable[bytes]) -> None:
    filesystem, root = table.storage.resolve(f"{table.metadata.location}/uploads")
    if not filesystem:
        uploads.put_local(Path(root), uploads.safe_parts(path), chunks, table.storage.disk)
        return
    target, rest = "/".join([root, *uploads.safe_parts(path)]), iter(chunks)
    first = list(islice(rest, 2))
    if len(first) < 2:
        write_object(filesystem, target, first)
        return
    # Arrow completes a stream even if it fails halfway, so a long one is not written under the file's own name.
    partial = _partial(root)
    try:
        if write_object(filesystem, partial, chain(first, rest)) <= _S3_COPY_BYTES_MAX:
            filesystem.copy_file(partial, target)
        else:
            with filesystem.open_input_stream(partial, compression=None) as source:
                write_object(filesystem, target, iter(lambda: source.read(_CHUNK_BYTES), b""))
    finally:
        with suppress(OSError):
            filesystem.delete_file(partial)


def read(table: Table, path: str) -> Iterator[bytes] | None:
    filesystem, root = table.storage.resolve(f"{table.metadata.location}/uploads")
    if not filesystem:
        return uploads.read_local(Path(root), uploads.safe_parts(path))
    target = "/".join([root, *uploads.safe_parts(path)])

    def chunks() -> Iterator[bytes]:
        with filesystem.open_input_stream(target, compression=None) as source:
            yield from iter(lambda: source.read(_CHUNK_BYTES), b"")

    return chunks() if filesystem.get_file_info(target).type == FileType.File else None


def remove(table: Table, path: str) -> None:
    filesystem, root = table.storage.resolve(f"{table.metadata.location}/uploads")
    if not filesystem:
        uploads.remove_local(Path(root), uploads.safe_parts(path), table.storage.disk)
        return
    with suppress(FileNotFoundError):
        filesystem.delete_file("/".join([root, *uploads.safe_parts(path)]))


def _partial(root: str) -> str:
    return f"{root}/.{uuid4().hex}.partial"
