"""A project's `files/` folder: what lies where, and who may write."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oplog.disk import Disk
from oplog.errors import OplogError
from state.lock import Lock

_PROBE_WAIT_SECONDS = 0.2
_DYING_LOADER_WAIT_SECONDS = 10


class Project:
    def __init__(self, folder: str | os.PathLike[str], disk: Disk | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.disk = disk or Disk()
        self.files = self.folder / "files"
        self.log = self.files / "log"
        self.warehouse = self.files / "warehouse.db"
        self.state = self.files / "state.json"
        self.state_notes = self.files / "state-notes.json"
        self.scratch = self.files / "scratch"
        self.loader_lock = Lock(self.files / "loader.lock")
        self._lock = Lock(self.files / "run.lock")

    @property
    def is_running(self) -> bool:
        return self._lock.is_taken()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates `files/` if need be, and keeps every other run, reset, prune and repair out."""
        if not self.folder.is_dir():
            raise OplogError(f"there is no folder {self.folder}. Name the folder that holds connector.py.")
        self.disk.make_folder(self.files)
        if not self._lock.acquire(_PROBE_WAIT_SECONDS):
            raise OplogError(f"another run is already using {self.files}. Wait for it to end, or stop it.")
        try:
            if not self.loader_lock.acquire(_DYING_LOADER_WAIT_SECONDS):
                raise OplogError(f"an earlier run's loader is still using {self.files}. Stop it, and try again.")
            self.loader_lock.release()
            self._keep_private()
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self._lock.release()

    def _keep_private(self) -> None:
        if self.files.stat().st_mode & 0o077:
            self.files.chmod(0o700)
        if not (self.files / ".gitignore").exists():
            self.disk.replace(self.files / ".gitignore", b"*\n")
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(mode=0o700)

    def reset(self) -> None:
        """Removes `files/`. The state goes first: without it, whatever a crash leaves cannot skip source rows."""
        with self.locked():
            self.disk.remove(self.state)
            for path in self.files.iterdir():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                elif path.name != "run.lock":
                    path.unlink()
        # Windows cannot remove a file that is open.
        (self.files / "run.lock").unlink()
        if not self.files.is_symlink():
            self.files.rmdir()

    def shorten(self, path: str) -> str:
        """The path from the project if it is inside, so that it still holds when the project is moved."""
        return Path(path).relative_to(self.folder).as_posix() if Path(path).is_relative_to(self.folder) else path
