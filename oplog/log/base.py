"""The base: what stands in for the checkpoints that were pruned. It is a file in the form of a segment."""

from collections.abc import Iterable, Iterator

from oplog.errors import LogDamaged
from oplog.log import format
from oplog.log.format import Kind
from oplog.log.format_1 import Translator
from oplog.log.reader import Cursor, Log, read_record
from oplog.log.records import Checkpoint, Kept, Record, encode_record
from oplog.log.segment import Frame, Segment, new_segment


def saved_at(log: Log, number: int) -> Kept | None:
    """A checkpoint's state and pending truncates. None if it was pruned, and nothing was thought to need them."""
    if number <= log.pruned_to:
        return next((kept for kept in kept_checkpoints(log) if kept.number == number), None)
    cursor = Cursor(log, log.segment_after(number - 1))
    for _, record in cursor:
        if isinstance(record, Checkpoint) and record.number == number:
            return Kept(number, cursor.ledger.current_state, record.pending_truncates)
    return None


def kept_checkpoints(log: Log) -> Iterator[Kept]:
    for _, record in base_frames(log):
        if not isinstance(record, Kept):
            return
        yield record
    cursor = Cursor(log, log.first_segment)
    if cursor.segment.header.version == 1 and next(iter(cursor), None):
        yield cursor.translator.kept()


def base_frames(log: Log) -> Iterator[tuple[Frame, Record | None]]:
    if segment := open_base(log):
        for frame in segment.frames(segment.start, None):
            yield frame, read_record(frame, Translator()) if frame.header.kind <= Kind.CHECKPOINT else None


def open_base(log: Log) -> Segment | None:
    path = log.folder / format.base_name(log.first_segment)
    segment = Segment.open(log.disk, path, log.key)
    if path.exists() and not (segment and segment.header.log_id == log.log_id):
        raise LogDamaged(str(path), 0, 0, "the base's header is spoiled")
    return segment


def base_bytes(log: Log, first_segment: int, frames: Iterable[tuple[Kind, int, bytes | Record]]) -> Iterator[bytes]:
    """The file of a new base. Each frame is given as its kind, its time, and its payload or its record."""
    segment = new_segment(log.disk, log.folder / format.base_name(first_segment), log.log_id, first_segment, log.key)
    yield segment.header.pack()
    for sequence, (kind, time_us, content) in enumerate(frames):
        payload = content if isinstance(content, bytes) else encode_record(content)
        header, stored = segment.framed(kind, sequence, time_us, payload)
        yield header + stored
