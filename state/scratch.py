"""A temporary folder for a command that runs outside any sync. It may hold rows in the clear."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from state.lock import Lock

_PREFIX = "oplog-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Owner-only, and removed at the end. If its command is killed, the next one removes it."""
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = Lock(folder / "lock")
    try:
        lock.acquire(0)
        (work := folder / "work").mkdir()
        yield work
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned() -> None:
    """`work` is made only under the lock, so a folder that has it and is not locked has no owner."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # Another user's, or one that is just going.
            if not folder.is_symlink() and (folder / "work").exists() and not Lock(folder / "lock").is_taken():
                shutil.rmtree(folder)
