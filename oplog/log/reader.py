"""Opens a log and walks its frames. Readers take no lock and change nothing."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from oplog.disk import Disk
from oplog.errors import LogDamaged, OplogError
from oplog.log import format
from oplog.log.cipher import Key
from oplog.log.format import Boundary, Kind
from oplog.log.ledger import enter
from oplog.log.records import Ledger, Record, decode_record
from oplog.log.segment import Frame, Place, Segment


class Entry(NamedTuple):
    """A frame, with its record unless it holds rows or a file's bytes."""

    frame: Frame
    record: Record | None


class Log:
    """The log in `folder`, up to where it was durable when it was opened or last refreshed."""

    def __init__(self, folder: Path, disk: Disk, key: Key | None = None) -> None:
        self.folder = folder
        self.disk = disk
        self.key = key
        # Marks first: the appender makes a segment before it points to it.
        marks = self._end_marks()
        self.present = segment_numbers(folder)
        if not marks and not self.present:
            raise OplogError(f"there is no log in {folder}. Run `oplog debug` first, or name another project or log.")
        # Without a start file nothing was pruned, and a first segment that is missing is damage.
        oldest = min(self.present, default=1) if (folder / format.START_FILE).exists() else 1
        self.first_segment = next((mark.segment for mark in self._marks(format.START_FILE, 0)), oldest)
        self.log_id = marks[0].log_id if marks else b""
        self.end = max(marks) if marks else self._assume_all_is_durable()
        self.last_segment = max([self.end.segment, *self.present])

    @property
    def id(self) -> str:
        return self.log_id.hex()

    @property
    def size_bytes(self) -> int:
        return sum(self.path(number).stat().st_size for number in segment_numbers(self.folder))

    @property
    def pruned_to(self) -> int:
        """The last checkpoint whose frames are gone."""
        return self.segment(self.first_segment).header.checkpoints_before

    @property
    def last_pruned_change(self) -> int:
        """The last checkpoint that changed rows and whose frames are gone."""
        return self.opening_ledger(self.first_segment).last_change if self.first_segment > 1 else 0

    @cached_property
    def ledger(self) -> Ledger:
        """At the durable end, as it was when first asked for."""
        cursor = Cursor(self, self.end.segment)
        for _ in cursor:
            pass
        return cursor.ledger

    @cached_property
    def _last_records(self) -> tuple[Ledger, set[type]]:
        """The ledger after every sound frame, durable or not, and the kinds of record in the last segment."""
        cursor = Cursor(self, self.last_segment, with_tail=True)
        kinds = {type(record) for _, record in cursor}
        return cursor.ledger, kinds

    @property
    def last_run(self) -> int:
        """Also one that has had no checkpoint yet, and so is not durable."""
        run = self._last_records[0].run
        return run.run if run else 0

    @property
    def last_segment_has_entries(self) -> bool:
        return self._last_records[1] != {Ledger}

    def opening_ledger(self, number: int) -> Ledger:
        """What all the segments before this one came to."""
        segment = self.segment(number)
        for frame in segment.frames(segment.start, None):
            if isinstance(record := _record(frame), Ledger):
                return record
            break
        raise segment.damage(segment.start, "the segment does not open with a ledger")

    def refresh(self) -> None:
        self.end = max([self.end, *self._end_marks()])
        self.last_segment = max(self.last_segment, self.end.segment)

    def path(self, number: int) -> Path:
        return self.folder / format.segment_name(number)

    def segment(self, number: int) -> Segment:
        segment = self._sound_segment(number)
        if segment is None:
            cause = "the segment's header is spoiled" if self.path(number).exists() else "the segment is missing"
            raise LogDamaged(str(self.path(number)), 0, self._checkpoints_before(number), cause)
        return segment

    def segment_after(self, checkpoint: int) -> int:
        """The segment in which the frames after this checkpoint begin."""
        numbers = range(self.first_segment, self.end.segment + 1)
        if self.segment(numbers[-1]).header.checkpoints_before <= checkpoint:
            return numbers[-1]
        found = bisect_right(numbers, checkpoint, key=lambda number: self.segment(number).header.checkpoints_before)
        return numbers[max(found - 1, 0)]

    def frames(self, segment: Segment, place: Place, *, with_tail: bool = False) -> Iterator[Frame]:
        """From `place` to the durable end; `with_tail`, on through whatever is sound after it."""
        while True:
            number, end = segment.header.number, self.end
            if number <= end.segment:
                for frame in segment.frames(place, end.offset if number == end.segment else None):
                    place = frame.next_place
                    yield frame
            if number >= end.segment and with_tail:
                try:
                    for frame in segment.frames(place, None):
                        frame.checked_bytes()
                        place = frame.next_place
                        yield frame
                except LogDamaged:
                    # Only the last segment can be torn, and not in its first frame, which is there before its name.
                    if number < self.last_segment or place == segment.start:
                        raise
            if number >= (self.last_segment if with_tail else end.segment):
                return
            following = self.segment(number + 1)
            if following.header.first_sequence != place.sequence:
                raise segment.damage(place, "the file is cut short")
            segment, place = following, following.start

    def _sound_segment(self, number: int) -> Segment | None:
        segment = Segment.open(self.disk, self.path(number), self.key)
        is_sound = segment and segment.header.number == number and self.log_id in (b"", segment.header.log_id)
        return segment if is_sound else None

    def _checkpoints_before(self, number: int) -> int:
        for earlier in reversed([present for present in self.present if present < number]):
            if segment := self._sound_segment(earlier):
                try:
                    return max(frame.next_place.checkpoints for frame in segment.frames(segment.start, None))
                except LogDamaged as damage:
                    return damage.last_good_checkpoint
                except ValueError:
                    return segment.header.checkpoints_before
        return 0

    def _assume_all_is_durable(self) -> Boundary:
        """Without a mark, a torn tail cannot be told from damage, so nothing may be cut."""
        last = self.segment(self.present[-1])
        self.log_id = last.header.log_id
        return Boundary(self.log_id, last.header.number, last.path.stat().st_size)

    def _end_marks(self) -> list[Boundary]:
        return self._marks(format.END_FILE, format.SYNCED_MARK_OFFSET, format.LATEST_MARK_OFFSET)

    def _marks(self, name: str, *offsets: int) -> list[Boundary]:
        try:
            with self.disk.read(self.folder / name) as file:
                data = file.read(offsets[-1] + format.MARK_BYTES)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [mark for offset in offsets if (mark := Boundary.unpack(data[offset : offset + format.MARK_BYTES]))]


class Cursor:
    """Walks the entries from a segment's start, keeping `ledger`. After `Log.refresh`, iterating again goes on."""

    def __init__(self, log: Log, segment: int, *, with_tail: bool = False, checks_payloads: bool = False) -> None:
        self.segment = log.segment(segment)
        self.place = self.segment.start
        self.ledger = Ledger()
        self._log = log
        self._with_tail = with_tail
        self._checks_payloads = checks_payloads

    def __iter__(self) -> Iterator[Entry]:
        for frame in self._log.frames(self.segment, self.place, with_tail=self._with_tail):
            if self._checks_payloads:
                frame.checked_bytes()
            record = _record(frame) if frame.header.kind <= Kind.CHECKPOINT else None
            if isinstance(record, Ledger):
                self.ledger = record
            enter(self.ledger, frame.header_bytes, frame.header.time_us, record)
            self.segment, self.place = frame.segment, frame.next_place
            yield Entry(frame, record)


def segment_numbers(folder: Path) -> list[int]:
    names = os.listdir(folder) if folder.is_dir() else []
    stems = (name.removesuffix(format.SEGMENT_SUFFIX) for name in names if name.endswith(format.SEGMENT_SUFFIX))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def _record(frame: Frame) -> Record:
    try:
        record: Record = decode_record(frame.payload())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise frame.segment.damage(frame.place, "a record cannot be read") from None
    return record
