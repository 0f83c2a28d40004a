"""Where an uploaded file lands. No name or path leads outside the folder of uploads."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oplog.disk import Disk, of_any_length
from oplog.errors import Unloadable

_NAME_BYTES_MAX = 255
PATH_BYTES_MAX = 1000
_CHUNK_BYTES = 2 << 20
_UNSAFE = re.compile(r'[/\\\x00-\x1f<>:"|?*]|[. ]$' if os.name == "nt" else r"[/\\\x00]")
# On Windows these name a device, in any folder and with any extension.
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9¹²³]|lpt[0-9¹²³]|conin\$|conout\$) *(\.|$)", re.I)
# On a file system that ignores case: for each folder, how its names are spelt, by their folded form.
_spellings: dict[Path, dict[str, str]] = {}


def safe_part(name: str) -> str:
    """One file or folder name. What would climb, split the name, or name a device is percent-encoded."""
    if name in (".", ".."):
        return name.replace(".", "%2E")
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
    return f"%{ord(name[0]):02X}{name[1:]}" if os.name == "nt" and _DEVICE.match(name) else name


def safe_parts(path: str) -> list[str]:
    return [safe_part(part) for part in path.lstrip("/").split("/")]


def check_local(targets: Sequence[tuple[Path, Sequence[str]]]) -> None:
    """Raises `Unloadable` unless each (folder of uploads, safe parts) can become a file inside its folder."""
    files = {(root, *parts) for root, parts in targets}
    for root, parts in targets:
        target = _place(root, parts)
        folders = target.parents[: len(parts) - 1]
        is_under_a_new_file = any((root, *parts[:depth]) in files for depth in range(1, len(parts)))
        if (
            max(len(part.encode()) for part in parts) > _NAME_BYTES_MAX
            or len("/".join(parts).encode()) > PATH_BYTES_MAX
        ):
            cause = "the path is too long for a file system"
        elif any(folder.is_symlink() for folder in folders):
            cause = "a folder on the way is a link, which could lead outside the uploads"
        elif is_under_a_new_file or any(folder.is_file() for folder in folders):
            cause = "a folder on the way is itself an uploaded file"
        elif target.is_dir() and not target.is_symlink():
            cause = "that is a folder of other uploads"
        else:
            continue
        raise Unloadable(f"cannot upload to {root.joinpath(*parts)}: {cause}. Give the file another path.")


def put_local(root: Path, parts: Sequence[str], chunks: Iterable[bytes], disk: Disk) -> None:
    """Writes the file beside its place and renames it in, so that it is never seen in part."""
    check_local([(root, parts)])
    target = _place(root, parts)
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

    return chunks(target) if (target := _place(root, parts)).is_file() else None


def remove_local(root: Path, parts: Sequence[str], disk: Disk) -> None:
    """Folders that it leaves empty go too, or they would stand in the way of a file of their name."""
    target = _place(root, parts)
    folders = target.parents[: len(parts) - 1]
    if not target.parent.is_dir() or target.is_dir() or any(folder.is_symlink() for folder in folders):
        return
    disk.remove(target)
    disk.sync_folder(target.parent)
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _place(root: Path, parts: Sequence[str]) -> Path:
    """Where the file system ignores case, the first spelling of a name keeps it, and each later one gets a mark."""
    place = of_any_length(root)
    for part in parts:
        marked = place / _marked(part)
        place = marked if os.path.lexists(marked) or _is_taken_by_another_spelling(place, part) else place / part
    return place


def _marked(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return f"{stem[:40]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}{suffix[:16].rstrip('. ')}"


def _is_taken_by_another_spelling(folder: Path, name: str) -> bool:
    spelling = _composed(name)
    folded = spelling.casefold()
    if not os.path.lexists(folder / name):
        if folder in _spellings:
            _spellings[folder][folded] = spelling
        return False
    if not os.path.lexists(folder / name.swapcase()) or name.swapcase() == name:  # Case matters here, or it has none.
        return False
    if _spellings.get(folder, {}).get(folded) == spelling:
        return False
    listed = list(map(_composed, os.listdir(folder)))
    _spellings[folder] = {entry.casefold(): entry for entry in listed}
    return spelling not in listed


def _composed(name: str) -> str:
    """macOS may list an accented letter in another form than it was given."""
    return unicodedata.normalize("NFC", name)
