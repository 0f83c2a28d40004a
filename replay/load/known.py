"""The destinations that a log has been loaded into, and how far. A small file for each, beside the segments.

These are hints for `status` and `prune`, and say that a checkpoint's files are in place. A destination's own
position is the only thing that decides which rows it still needs.
"""

import hashlib
from pathlib import Path

import msgspec

from oplog.log.reader import Log
from writers.destination import Destination


class KnownDestination(msgspec.Struct):
    label: str
    checkpoint: int
    is_local: bool


def label_of(destination: Destination, log: Log) -> str:
    """A path inside the project is kept from the project, so that it still holds when the project is moved."""
    path = destination.local_path
    if path and log.folder.parent.name == "files" and path.is_relative_to(log.folder.parent.parent):
        return destination.label.replace(str(path), path.relative_to(log.folder.parent.parent).as_posix())
    return destination.label


def known_destinations(log: Log) -> list[KnownDestination]:
    """Without those that have been deleted."""
    known = filter(None, map(_read, (log.folder / "destinations").glob("*.json")))
    project = log.folder.parent.parent
    still_there = (d for d in known if not d.is_local or (project / d.label.removeprefix("iceberg:")).exists())
    return sorted(still_there, key=lambda destination: destination.label)


def noted_checkpoint(log: Log, destination: Destination) -> int | None:
    known = _read(_path(log, destination))
    return known.checkpoint if known else None


def note_checkpoint(log: Log, destination: Destination, checkpoint: int) -> None:
    path = _path(log, destination)
    known = KnownDestination(label_of(destination, log), checkpoint, destination.local_path is not None)
    if (noted := _read(path)) != known:
        if noted is None:
            log.disk.make_folder(path.parent)
        log.disk.replace(path, msgspec.json.encode(known))


def _path(log: Log, destination: Destination) -> Path:
    name = hashlib.sha256(label_of(destination, log).encode()).hexdigest()[:16]
    return log.folder / "destinations" / f"{name}.json"


def _read(path: Path) -> KnownDestination | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=KnownDestination)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None
