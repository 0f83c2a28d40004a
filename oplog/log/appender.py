"""The log's one writer. Its caller holds the project's lock."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from oplog.disk import Disk, File
from oplog.errors import OplogError
from oplog.log import format
from oplog.log.cipher import Key, binding
from oplog.log.format import Boundary, FrameHeader, Kind, SegmentHeader
from oplog.log.ledger import enter
from oplog.log.reader import Cursor, Log, segment_numbers
from oplog.log.records import Checkpoint, Ledger, Record, encode_record
from oplog.log.segment import Segment
from oplog.model import FRAME_BYTES_MAX

# A run starts by reading the last segment, so these bound its start. A segment never ends inside a checkpoint.
SEGMENT_BYTES = 16 << 20
SEGMENT_FRAMES = 1000


class Tip(NamedTuple):
    """Where the log goes on from: its last segment, and its next frame's sequence."""

    log_id: bytes
    segment: int
    sequence: int
    ledger: Ledger


class Appender:
    """Opening cuts a torn tail and begins a segment. After one failed write or sync, it takes nothing more."""

    def __init__(self, folder: Path, disk: Disk, key: Key | None = None, *, after: Tip | None = None) -> None:
        """Only a repair says what to go on `after`."""
        self.folder = folder
        self.ledger = Ledger()
        self.log_id = os.urandom(16)
        self._disk = disk
        self._user_key = key
        self._failure: str | None = None
        self._file: File | None = None
        self._end_file: File | None = None
        self._segment_key: Key | None = None
        self.segment = self._sequence = self._first_sequence = self._offset = 0
        try:
            with self._writing():
                disk.make_folder(folder)
                if after:
                    self.log_id, self.segment, self._sequence, self.ledger = after
                elif segment_numbers(folder) or (folder / format.END_FILE).exists():
                    self._recover(Log(folder, disk, key))
            self.begin_segment()
        except BaseException:
            self.close()
            raise

    def record(self, record: Record) -> None:
        self.append(Kind.CHECKPOINT if isinstance(record, Checkpoint) else Kind.RECORD, encode_record(record), record)

    def append(self, kind: Kind, payload: bytes, record: Record | None = None) -> None:
        with self._writing():
            assert self._file
            frame = self._frame(kind, payload, record)
            self._file.write(self._offset, frame)
            self._offset += len(frame)

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        """Returns once the log is durable up to it."""
        self.record(checkpoint)
        if self._offset >= SEGMENT_BYTES or self._sequence - self._first_sequence >= SEGMENT_FRAMES:
            self.begin_segment()
        else:
            self.sync()

    def sync(self, *, settle: bool = False) -> None:
        """Makes every frame durable, and then says so in the end file, which is itself synced only to `settle`.

        A stale end file loses nothing, since recovery keeps every sound frame after it.
        """
        with self._writing():
            assert self._file
            self._file.sync()
            mark = Boundary(self.log_id, self.segment, self._offset).pack()
            if self._end_file is None:
                self._disk.replace(self.folder / format.END_FILE, mark.ljust(format.LATEST_MARK_OFFSET, b"\0") + mark)
                self._end_file = self._disk.open(self.folder / format.END_FILE)
                return
            self._end_file.write(format.LATEST_MARK_OFFSET, mark)
            if settle:
                self._end_file.write(format.SYNCED_MARK_OFFSET, mark)
                self._end_file.sync()

    def begin_segment(self) -> None:
        with self._writing():
            if self._file:
                self._file.sync()
                self._file.close()
            self.segment += 1
            self._first_sequence = self._sequence
            key, path = self._user_key, self.folder / format.segment_name(self.segment)
            header = SegmentHeader(
                format.CIPHER_AES_256_GCM if key else format.CIPHER_NONE,
                self.log_id,
                self.segment,
                self._sequence,
                self.ledger.position.number,
                key.wrap_fresh_key(binding(self.log_id, self.segment)) if key else b"",
            )
            self._segment_key = Segment(self._disk, path, header, key).key
            opening = header.pack() + self._frame(Kind.RECORD, encode_record(self.ledger), None)
            self._disk.replace(path, opening)
            self._file, self._offset = self._disk.open(path), len(opening)
        self.sync(settle=True)

    def close(self) -> None:
        self._failure = self._failure or "the log is closed"
        for file in (self._file, self._end_file):
            if file:
                with suppress(OSError):
                    file.close()

    def _frame(self, kind: Kind, payload: bytes, record: Record | None) -> bytes:
        if self._segment_key:
            payload = self._segment_key.seal(payload, binding(self.log_id, self._sequence, kind))
        if len(payload) > FRAME_BYTES_MAX:
            raise OplogError(f"a frame is past the limit of {FRAME_BYTES_MAX >> 20} MB. Emit smaller rows.")
        # Times only rise, whatever the clock does: deferred truncates tell the order of rows by them.
        time_us = max(time.time_ns() // 1000, self.ledger.time_us + 1)
        header = FrameHeader(len(payload), kind, self._sequence, time_us, crc32(payload)).pack(self.log_id)
        enter(self.ledger, header, time_us, record)
        self._sequence += 1
        return header + payload

    def _recover(self, log: Log) -> None:
        cursor = Cursor(log, log.end.segment, with_tail=True, checks_payloads=True)
        for _ in cursor:
            pass
        last = cursor.segment
        if cursor.place == last.start or last.header.number != log.last_segment:
            unopened = log.segment(log.last_segment)
            raise unopened.damage(unopened.start, "the file is cut short")
        self.log_id, self.segment, self._sequence, self.ledger = (
            log.log_id,
            last.header.number,
            cursor.place.sequence,
            cursor.ledger,
        )
        self._file = self._disk.open(last.path)
        # After a failed sync, Linux can go on showing bytes that it will never write, unless they are written again.
        offset = log.end.offset if log.end.segment == self.segment else cursor.place.offset
        with self._disk.read(last.path) as file:
            file.seek(offset)
            while data := file.read(min(cursor.place.offset - offset, 1 << 20)):
                self._file.write(offset, data)
                offset += len(data)
        self._file.truncate(cursor.place.offset)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._failure:
            raise OplogError(self._failure)
        try:
            yield
        except OSError as error:
            self._failure = (
                f"cannot write the log in {self.folder}: {error.strerror or error}. Free some space or mend the "
                "disk, and run again: every checkpoint that returned is kept."
            )
            raise OplogError(self._failure) from error
        except BaseException as error:
            self._failure = f"writing the log was cut short: {error or type(error).__name__}"
            raise
