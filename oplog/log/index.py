"""The index: the log's lines, saved so that they need not be read from every segment, and so that they outlive pruning.

It is never sealed. It holds numbers, times, digests, and the names of state files and destinations.
"""

from pathlib import Path

import msgspec

from oplog.disk import Disk
from oplog.log import format
from oplog.log.lines import Lines


class Index(msgspec.Struct):
    """`lines` as they were after the frame with this `sequence`, in this `segment`, when the log had this `chain`."""

    lines: Lines
    segment: int
    sequence: int
    chain: bytes


def write_index(disk: Disk, folder: Path, index: Index) -> None:
    disk.replace(folder / format.INDEX_FILE, format.with_checksum(msgspec.msgpack.encode(index)))


def read_index(disk: Disk, folder: Path, log_id: bytes) -> Index | None:
    """None if it is missing or not sound."""
    try:
        with disk.read(folder / format.INDEX_FILE) as file:
            index = msgspec.msgpack.decode(format.without_checksum(file.read()) or b"", type=Index)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    return index if index.lines.log_id == log_id else None
