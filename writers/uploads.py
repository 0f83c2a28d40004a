"""Where an uploaded file lands. No name or path leads outside the folder of uploads."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from oplog.disk import Disk
from oplog.errors import Unloadable

_NAME_BYTES_MAX = 255
_PATH_BYTES_MAX = 1000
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
            or len("/".join(parts).encode()) > _PATH_BYTES_MAX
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


def put_local(root: Path, parts: Sequence[str], chunks: Iterable[bytes]) -> None:
    """Writes the file beside its place and renames it in, so that it is never seen in part."""
    check_local([(root, parts)])
    target = root.joinpath(*parts)
    target.parent.mkdir(parents=True, exist_ok=True)
    # A retry finds the same name, so a crash leaves nothing behind for long.
    partial = target.with_name(f".{hashlib.sha256(target.name.encode()).hexdigest()[:16]}.partial")
    partial.unlink(missing_ok=True)
    with partial.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(target)
    for folder in target.parents[: len(parts) + 1]:
        Disk().sync_folder(folder)
