"""A disk that fails on request, and that knows what a power cut could leave of each file."""

import errno
import threading
from dataclasses import dataclass, field
from functools import wraps

from oplog.disk import Disk, File

FAULTS = ("error", "full", "kill", "power cut")


class Died(BaseException):
    """The process is gone: this step and every later one raise."""


def one_at_a_time(method):
    @wraps(method)
    def locked(self, *arguments):
        with self.lock:
            return method(self, *arguments)

    return locked


@dataclass(eq=False)
class Inode:
    durable: bytearray = field(default_factory=bytearray)
    unsynced: list = field(default_factory=list)  # (offset, bytes), or (size, None) for a truncate.

    def apply(self, offset, data):
        self.durable.extend(bytes(max(offset - len(self.durable), 0)))
        self.durable[offset : None if data is None else offset + len(data)] = data or b""


class FaultyDisk(Disk):
    """Real files show what the page cache would. `step` is every chance to fail, a destination's commits included."""

    def __init__(self, rng):
        self.rng = rng
        self.lock = threading.RLock()  # The Iceberg writer writes its files from several threads.
        self._names, self._durable_names, self._unsynced_names = {}, {}, []
        self.arm(None, None)

    def arm(self, fault, at_step):
        """Also starts a new process."""
        self.fault, self.at_step, self.steps, self.is_dead = fault, at_step, 0, False

    def step(self, needs_space=False):
        self.steps += 1
        self.is_dead |= self.steps == self.at_step and self.fault in ("kill", "power cut")
        if self.is_dead:
            raise Died
        if self.fault == "error" and self.steps == self.at_step:
            raise OSError(errno.EIO, "Input/output error")
        if self.fault == "full" and self.steps >= self.at_step and needs_space:
            raise OSError(errno.ENOSPC, "No space left on device")

    @one_at_a_time
    def open(self, path):
        self.step(needs_space=not path.exists())
        if path not in self._names:
            self._rebind({path: Inode()})
        return FaultyFile(self, path, self._names[path])

    @one_at_a_time
    def rename(self, source, target):
        self.step()
        super().rename(source, target)
        self._rebind({target: self._names[source], source: None})

    @one_at_a_time
    def remove(self, path):
        if path.exists():
            self.step()
            super().remove(path)
            self._rebind({path: None})
            if self.fault == "full" and self.steps > self.at_step and path.suffix == ".segment":
                self.fault = None  # That made room.

    @one_at_a_time
    def sync_folder(self, folder):
        self.step()
        for change in [change for change in self._unsynced_names if next(iter(change)).parent == folder]:
            self._unsynced_names.remove(change)
            self._durable_names |= change

    def cut_power(self):
        """Any unsynced change to a folder, and any piece of an unsynced write, may or may not have reached the disk."""
        for change in self._unsynced_names:
            if self.rng.random() < 0.5:
                self._durable_names |= change
        for path in self._names:
            path.unlink(missing_ok=True)
        self._names = {path: inode for path, inode in self._durable_names.items() if inode}
        self._durable_names, self._unsynced_names = dict(self._names), []
        for path, inode in self._names.items():
            for offset, data in inode.unsynced:
                cuts = sorted({0, *(self.rng.randint(0, len(data or b"")) for _ in range(self.rng.randint(0, 2)))})
                for start, end in zip(cuts, [*cuts[1:], None], strict=True):
                    if self.rng.random() < 0.6:
                        inode.apply(offset + start, data and data[start:end])
            inode.unsynced = []
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(inode.durable)
        self._names = {path: Inode(bytearray(inode.durable)) for path, inode in self._names.items()}
        self._durable_names = dict(self._names)

    def _rebind(self, change):
        self._unsynced_names.append(change)
        self._names = {path: inode for path, inode in (self._names | change).items() if inode}


class FaultyFile(File):
    def __init__(self, disk, path, inode):
        super().__init__(path)
        self._disk, self._inode, self.lock, self.path = disk, inode, disk.lock, path

    @one_at_a_time
    def write(self, offset, data):
        was_dead = self._disk.is_dead
        try:
            self._disk.step(needs_space=True)
        except BaseException:
            data = b"" if was_dead else data[: self._disk.rng.randint(0, len(data))]
            raise
        finally:
            if data:
                super().write(offset, data)
                self._inode.unsynced.append((offset, data))

    @one_at_a_time
    def truncate(self, size):
        self._disk.step()
        super().truncate(size)
        self._inode.unsynced.append((size, None))

    @one_at_a_time
    def sync(self):
        try:
            self._disk.step(needs_space=True)
        except OSError:
            # As on Linux: the pages are marked clean, so they can still be read, but no later sync writes them.
            self._inode.unsynced = []
            raise
        for change in self._inode.unsynced:
            self._inode.apply(*change)
        self._inode.unsynced = []
