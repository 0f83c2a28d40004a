"""What code a run runs: the git commit, whether the project differs from it, and a hash of its Python files."""

import hashlib
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from oplog.log.records import Code

# These bound the delay to a run's start. A folder with more entries is taken to hold data, and so is a larger file.
_ENTRIES_A_FOLDER_MAX = 1000
_FOLDERS_MAX = 200
_FILES_MAX = 2000
_FILE_BYTES_MAX = 1 << 20
_COMPARED_BYTES_MAX = 8 << 20
_GIT_SECONDS_MAX = 2

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_SIGNS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}


def code_in(folder: Path) -> Code:
    """Whatever cannot be found out is left empty. It never fails a run."""
    hashed, names = hashlib.blake2b(digest_size=8), sorted(islice(_python_files(folder), _FILES_MAX))
    for name in names:
        # Line ends are made alike, so that one commit has one hash on every system.
        data = (_read(folder / name) or b"").replace(b"\r\n", b"\n")
        hashed.update(b"%b\0%d\0%b" % (os.fsencode(name), len(data), data))
    files_hash = hashed.hexdigest() if names else ""
    if any((place / ".git").exists() for place in (folder, *folder.parents)):
        with suppress(OSError, subprocess.SubprocessError):
            commit = _git(folder, "rev-parse", "--verify", "HEAD").strip()
            return Code(commit, _differs_from(commit, folder, names), files_hash)
    return Code(files_hash=files_hash)


def _python_files(project: Path) -> Iterator[str]:
    """Their paths from the project, nearest first. Hidden folders, `files/` and virtual environments are left out."""
    waiting = deque([""])
    for _ in range(_FOLDERS_MAX):
        if not waiting:
            return
        prefix = waiting.popleft()
        with suppress(OSError), os.scandir(project / prefix) as listing:
            entries = {entry.name: entry for entry in islice(listing, _ENTRIES_A_FOLDER_MAX + 1 if prefix else None)}
            if prefix and (len(entries) > _ENTRIES_A_FOLDER_MAX or entries.keys() & _SIGNS_OF_AN_ENVIRONMENT):
                continue
            for name, entry in sorted(entries.items()):
                if name.startswith(".") or name in _SKIPPED_FOLDERS or prefix + name == "files":
                    continue
                if entry.is_dir():
                    waiting.append(f"{prefix}{name}/")
                elif name.endswith(".py") and entry.is_file():
                    yield prefix + name


def _differs_from(commit: str, folder: Path, python_files: list[str]) -> bool:
    """Whether a committed file in the project has changed or gone, or a Python file is not in the commit.

    `git status` would run the filters and the file monitor that a repository's configuration names. So git only
    lists the commit, and the files are compared here.
    """
    files, links, room_bytes = {}, set(), _COMPARED_BYTES_MAX
    for entry in filter(None, _git(folder, "ls-tree", "-r", "-z", commit).split("\0")):
        about, _, name = entry.partition("\t")
        mode, _, object_id = about.split()
        if mode.startswith("100"):
            files[name] = object_id
        else:  # A symbolic link or a submodule, whose content the commit does not have.
            links.add(Path(name))
    if any(name not in files and links.isdisjoint([Path(name), *Path(name).parents]) for name in python_files):
        return True
    for name in sorted(files, key=lambda name: not name.endswith(".py"))[:_FILES_MAX]:
        if not (folder / name).is_file():
            return True
        if room_bytes > 0 and (data := _read(folder / name)) is not None:
            room_bytes -= len(data)
            if not any(_is_blob(form, files[name]) for form in (data, data.replace(b"\r\n", b"\n"))):
                return True
    return False


def _is_blob(data: bytes, object_id: str) -> bool:
    algorithm = "sha1" if len(object_id) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest() == object_id


def _read(path: Path) -> bytes | None:
    """None if it is too large, or cannot be read."""
    with suppress(OSError):
        if path.stat().st_size <= _FILE_BYTES_MAX:
            return path.read_bytes()
    return None


def _git(folder: Path, *arguments: str) -> str:
    program = shutil.which("git")
    if not program or not os.path.isabs(program):  # Windows also looks in the current folder.
        raise FileNotFoundError("git")
    # With no protocol allowed, a partial clone cannot fetch what it lacks, by way of a command that it names.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    done = subprocess.run(
        [program, "-c", "core.fsmonitor=", *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS_MAX,
        check=True,
    )
    return os.fsdecode(done.stdout)
