"""Where an uploaded file lands. No name or path leads outside the folder of uploads."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oplog.disk import Disk
from oplog.errors import Unloadable

_NAME_BYTES_MAX = 255
PATH_BYTES_MAX = 1000
_CHUNK_BYTES = 2 << 20
_UNSAFE = re.compile(r'[/\\\x00-\x1f<>:"|?*]|[. ]$' if os.name == "nt" else r"[/\\\x00]")


def safe_part(name: str) -> str:
    """One file or folder name. What would climb, or split the name, is percent-encoded."""
    if name in (".", ".."):
        return name.replace(".", "%2E")
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def safe_parts(path: str) -> list[str]:
    return [safe_part(part) for part in path.lstrip("/").split("/")]


def check_local(targets: Sequence[tuple[Path, Sequence[str]]]) -> None:
    """Raises `Unloadable` unless each (folder of uploads, safe parts) can become a file inside its folder."""
    files = {root.joinpath(*parts) for root, parts in targets}
    for root, parts in targets:
        target = root.joinpath(*parts)
        folders = [root.joinpath(*parts[:depth]) for depth in range(1, len(parts))]
        if (
            max(len(part.encode()) for part in parts) > _NAME_BYTES_MAX
            or len("/".join(parts).encode()) > PATH_BYTES_MAX
        ):
            cause = "the path is too long for a file system"
        elif any(folder.is_symlink() for folder in folders):
            cause = "a folder on the way is a link, which could lead outside the uploads"
        elif any(folder in files or folder.is_file() for folder in folders):
            cause = "a folder on the way is itself an uploaded file"
        elif target.is_dir() and not target.is_symlink():
            cause = "that is a folder of other uploads"
        else:
            continue
        raise Unloadable(f"cannot upload to {target}: {cause}. Give the file another path.")


def put_local(root: Path, parts: Sequence[str], chunks: Iterable[bytes], disk: Disk) -> None:
    """Writes the file beside its place and renames it in, so that it is never seen in part."""
    check_local([(root, parts)])
    target = root.joinpath(*parts)
    for folder in reversed(target.parents[: len(parts)]):
        disk.make_folder(folder)
    # A retry finds the same name, so a crash leaves nothing behind for long.
    partial = target.with_name(f".{hashlib.sha256(target.name.encode()).hexdigest()[:16]}.partial")
    disk.write_new(partial, chunks)
    disk.rename(partial, target)
    disk.sync_folder(target.parent)


def read_local(root: Path, parts: Sequence[str]) -> Iterator[bytes] | None:
    def chunks(target: Path) -> Iterator[bytes]:
        with target.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    return chunks(target) if (target := root.joinpath(*parts)).is_file() else None


def remove_local(root: Path, parts: Sequence[str], disk: Disk) -> None:
    """Folders that it leaves empty go too, or they would stand in the way of a file of their name."""
    target = root.joinpath(*parts)
    folders = target.parents[: len(parts) - 1]
    if not target.parent.is_dir() or target.is_dir() or any(folder.is_symlink() for folder in folders):
        return
    disk.remove(target)
    disk.sync_folder(target.parent)
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
