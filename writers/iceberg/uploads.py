"""Places a table's uploaded files beside its location, since an engine's clean-up deletes unknown files inside it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from uuid import uuid4

from pyarrow.fs import FileSystem, FileType

from oplog.errors import Unloadable
from writers import uploads
from writers.iceberg.storage.files import is_denied, local_path, write_object
from writers.iceberg.table.table import Table

_S3_KEY_BYTES_MAX = 1024
# S3 copies at most 5 GB in one request, and says next to nothing meanwhile, which we would take for a hang.
_S3_COPY_BYTES_MAX = 1 << 30
_CHUNK_BYTES = 8 << 20


def check_paths(files: Iterable[tuple[str, str]]) -> None:
    """Each is a table's location and an upload's path."""
    local = []
    for location, path in files:
        root, parts = _root(location), uploads.safe_parts(path)
        if (folder := local_path(root)) is not None:
            local.append((Path(folder), parts))
        elif len("/".join([*root.split("/")[3:], *parts]).encode()) > _S3_KEY_BYTES_MAX:
            raise Unloadable(f"cannot upload to {path}: the path is too long for S3. Give the file another path.")
    uploads.check_local(local)


def check_store(table: Table) -> None:
    """Credentials may reach only the table, and a table bucket takes only Iceberg's files. Only trying tells."""
    location = _root(table.metadata.location)
    filesystem, root = table.storage.resolve(location, to_write=True)
    if not filesystem:
        return
    for _ in range(2):  # A denial sets a checkpoint aside, so it has to come twice.
        try:
            write_object(filesystem, trial := _partial(root), [b"oplog"])
        except OSError as error:
            if not is_denied(error):
                raise
        else:
            with suppress(OSError):
                filesystem.delete_file(trial)
            return
    raise Unloadable(
        f"cannot upload files for table {table.name}: S3 denies writing to {location}/. Uploads lie beside the table, "
        "where no engine's clean-up deletes them, and neither vended credentials nor a table bucket allow that. Give "
        "S3 keys that can write there, with a warehouse in an ordinary bucket, or emit the rows without files."
    )


def put(table: Table, path: str, chunks: Iterable[bytes]) -> None:
    filesystem, root = table.storage.resolve(_root(table.metadata.location), to_write=True)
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
        _copy(filesystem, partial, target, write_object(filesystem, partial, chain(first, rest)))
    finally:
        with suppress(OSError):
            filesystem.delete_file(partial)


def read(table: Table, path: str) -> Iterator[bytes] | None:
    for location in _places(table):
        filesystem, root = table.storage.resolve(location)
        if not filesystem:
            if (chunks := uploads.read_local(Path(root), uploads.safe_parts(path))) is not None:
                return chunks
        elif filesystem.get_file_info(file := "/".join([root, *uploads.safe_parts(path)])).type == FileType.File:
            return _chunks(filesystem, file)
    return None


def remove(table: Table, path: str) -> None:
    for location in _places(table):
        filesystem, root = table.storage.resolve(location)
        if filesystem:
            table.storage.delete(["/".join([location, *uploads.safe_parts(path)])])
        else:
            uploads.remove_local(Path(root), uploads.safe_parts(path), table.storage.disk)


def bring_along(table: Table) -> int:
    """Moves the uploads that release 0.1 placed inside the table's location, and returns how many there were."""
    storage, old_root, new_root = table.storage, _old_root(table), _root(table.metadata.location)
    files = storage.listed(old_root)
    if files:
        check_store(table)
    for file in files:
        filesystem, source = storage.resolve(file.location)
        _, target = storage.resolve(new_root + file.location.removeprefix(old_root))
        if filesystem:
            _copy(filesystem, source, target, file.size_bytes)
            filesystem.delete_file(source)
        else:
            storage.make_folder(Path(target).parent)
            storage.disk.rename(Path(source), Path(target))
            for folder in (Path(target).parent, Path(source).parent):
                storage.disk.sync_folder(folder)
    storage.remove_empty_folders(old_root)
    return len(files)


def _root(table_location: str) -> str:
    if local_path(table_location) is None and table_location.count("/") < 3:
        raise Unloadable(
            f"cannot upload files beside the table at {table_location}, which is a whole bucket. Give the table a "
            "folder in the bucket, or emit the rows without files."
        )
    return f"{table_location}.uploads"


def _old_root(table: Table) -> str:
    return f"{table.metadata.location}/uploads"


def _places(table: Table) -> list[str]:
    """While a file is still in the old place, the new one has at most a copy, which may be partial."""
    root = _root(table.metadata.location)
    return [_old_root(table), root] if table.needs_mending else [root]


def _copy(filesystem: FileSystem, source: str, target: str, size_bytes: int) -> None:
    if size_bytes <= _S3_COPY_BYTES_MAX:
        filesystem.copy_file(source, target)
    else:
        write_object(filesystem, target, _chunks(filesystem, source))


def _chunks(filesystem: FileSystem, file: str) -> Iterator[bytes]:
    with filesystem.open_input_stream(file, compression=None) as source:
        yield from iter(lambda: source.read(_CHUNK_BYTES), b"")


def _partial(root: str) -> str:
    return f"{root}/.{uuid4().hex}.partial"
