"""An OS lock on a file. It goes when its process does, so it is never stale."""

import os
import sys
import time
from pathlib import Path
from weakref import WeakSet

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _drop_inherited_locks() -> None:
        for lock in list(_held):
            lock.release()

    # A worker that the connector forks must not keep the project locked after the run.
    os.register_at_fork(after_in_child=_drop_inherited_locks)

_held: "WeakSet[Lock]" = WeakSet()


class Lock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, wait_seconds: float) -> bool:
        descriptor = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
        deadline = time.monotonic() + wait_seconds
        while True:
            try:
                _take(descriptor)
            except (BlockingIOError, PermissionError):
                if time.monotonic() >= deadline:
                    os.close(descriptor)
                    return False
                time.sleep(0.01)
            else:
                self._descriptor = descriptor
                _held.add(self)
                return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def is_taken(self) -> bool:
        """This takes the lock for an instant, so a caller of `acquire` should be ready to wait a little."""
        if not self._path.exists():
            return False
        free = self.acquire(0)
        self.release()
        return not free
