"""What lets a prune work on a full disk, where nothing can be written until something has been deleted.

The new base must be durable before any segment goes. So it is *parked* on another disk, behind a link that has its
name in the log's folder. Readers follow the link, so a crash loses nothing. Once there is room it is brought back.
"""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from oplog.disk import Disk
from oplog.log import format

# The usual temporary folder is often in memory, or is emptied at a restart. This one is kept.
PARKING = Path("/var/tmp")
_COPY_BYTES = 4 << 20
_RESERVE_FILE, _RESERVE_BYTES = "reserve", 32 << 10

# It gives a file's bytes anew at each call.
Content = Callable[[], Iterable[bytes]]


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def keep_a_reserve(log_folder: Path, disk: Disk) -> None:
    """A few blocks that `use_the_reserve` gives back, since even pruning has to write a little first."""
    if not (log_folder / _RESERVE_FILE).exists():
        with suppress(OSError), closing(disk.open(log_folder / _RESERVE_FILE)) as file:
            file.write(0, bytes(_RESERVE_BYTES))


def use_the_reserve(log_folder: Path) -> None:
    if log_folder.is_dir() and shutil.disk_usage(log_folder).free < _RESERVE_BYTES:
        (log_folder / _RESERVE_FILE).unlink(missing_ok=True)


def write_or_park(disk: Disk, path: Path, content: Content) -> None:
    """Raises `OSError` if there is room neither at `path` nor on another disk."""
    try:
        disk.replace_in_chunks(path, content())
        return
    except OSError as error:
        if not is_full(error):
            raise
    remove_partial_files(path.parent, disk)
    parked = Path(tempfile.mkdtemp(prefix=_prefix_for(path.parent), dir=PARKING), path.name)
    try:
        disk.write_new(parked, content())
        disk.sync_folder(parked.parent)
        disk.sync_folder(PARKING)
    except OSError:
        shutil.rmtree(parked.parent)
        raise
    disk.replace_with_link(path, parked)


def bring_back_what_is_parked(log_folder: Path, disk: Disk) -> None:
    """The project must be locked. Whatever still finds no room stays where it is."""
    with suppress(OSError):
        for path in [log_folder / format.INDEX_FILE, *log_folder.glob(f"*{format.BASE_SUFFIX}")]:
            if path.is_symlink() and (parked := path.readlink()).parent.parent == PARKING:
                try:
                    disk.replace_in_chunks(path, chunks_of(parked))
                finally:
                    remove_partial_files(log_folder, disk)
        # Only this folder's own, since the link of a project that was copied leads to the original's.
        for unlinked in PARKING.glob(f"{_prefix_for(log_folder)}*"):
            shutil.rmtree(unlinked)


def remove_partial_files(log_folder: Path, disk: Disk) -> None:
    """A write that failed leaves one, which takes whatever room there was."""
    for path in log_folder.glob(".*.partial"):
        disk.remove(path)


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_COPY_BYTES), b"")


def _prefix_for(log_folder: Path) -> str:
    return f"oplog-parked-{hashlib.sha256(os.fsencode(log_folder)).hexdigest()[:16]}-"
