"""The log at a glance."""

import msgspec

from oplog.log.ledger import standing_after
from oplog.log.reader import Log, segment_numbers
from replay.load.known import known_destinations


class DestinationStatus(msgspec.Struct):
    destination: str
    checkpoint: int
    behind: int  # In checkpoints, without those set aside.


class Status(msgspec.Struct):
    log: str
    log_id: str
    size_bytes: int
    segments: int
    encrypted: bool
    running: bool
    last_run: int
    last_checkpoint: int
    pruned_to: int
    set_aside: list[tuple[int, int]]
    destinations: list[DestinationStatus]


def log_status(log: Log, is_running: bool) -> Status:
    return Status(
        str(log.folder),
        log.id,
        log.size_bytes,
        len(segment_numbers(log.folder)),
        log.segment(log.end.segment).is_sealed,
        is_running,
        log.last_run,
        log.ledger.position.number,
        log.pruned_to,
        log.ledger.set_aside,
        [
            DestinationStatus(d.label, d.checkpoint, standing_after(log.ledger, d.checkpoint))
            for d in known_destinations(log)
        ],
    )
