"""The index: the log's lines, saved so that they need not be read from every segment, and so that they outlive pruning.

It is never sealed. It holds numbers, times, digests, and the names of state files and destinations.
"""

import zlib
from pathlib import Path

import msgspec

from oplog.disk import Disk
from oplog.log import format
from oplog.log.lines import Lines

# A larger one is mostly hashes, which take long to compress and do not shrink.
_COMPRESS_UP_TO_BYTES = 1 << 20


class Index(msgspec.Struct):
    """`lines` as they were after the frame with this `sequence`, in this `segment`, when the log had this `chain`."""

    lines: Lines
    segment: int
    sequence: int
    chain: bytes


def write_index(disk: Disk, folder: Path, index: Index) -> None:
    packed = msgspec.msgpack.encode(index)
    level = 1 if len(packed) < _COMPRESS_UP_TO_BYTES else 0
    disk.replace(folder / format.INDEX_FILE, zlib.compress(packed, level))


def read_index(disk: Disk, folder: Path, log_id: bytes) -> Index | None:
    """None if it is missing or not sound."""
    try:
        with disk.read(folder / format.INDEX_FILE) as file:
            index = msgspec.msgpack.decode(zlib.decompress(file.read()), type=Index)
    except (FileNotFoundError, msgspec.DecodeError, zlib.error):
        return None
    return index if index.lines.log_id == log_id else None
