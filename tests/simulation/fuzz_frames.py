"""Fuzzes the frame reader with atheris: python -m tests.simulation.fuzz_frames -max_total_time=60 -malloc_limit_mb=64

Half of the inputs spoil a real segment. The others become frames with valid checksums, to get past them.
"""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import atheris

with atheris.instrument_imports(include=["oplog.log"]):
    from oplog.errors import OplogError
    from oplog.log.checkpoints import Checkpoints
    from oplog.log.format import SEGMENT_HEADER_BYTES, FrameHeader
    from oplog.log.reader import Cursor, Log
    from oplog.log.verification import check_frames

from oplog.disk import Disk
from tests.support.engine import killed, open_log, pages


class OneSegment(Disk):
    """Reads that segment from memory, and every other file from the disk."""

    content = b""

    def read(self, path):
        return io.BytesIO(self.content) if path.suffix == ".segment" else super().read(path)


def spoiled(data, sound):
    content = bytearray(sound)
    while data.remaining_bytes():
        start = data.ConsumeIntInRange(0, len(content))
        content[start : start + data.ConsumeIntInRange(0, 40)] = data.ConsumeBytes(data.ConsumeIntInRange(0, 40))
    return bytes(content)


def forged(data, sound, frames, log_id):
    content = sound[:SEGMENT_HEADER_BYTES]
    for sequence, frame in enumerate(frames):
        payload, kind, length = frame.payload(), frame.header.kind, None
        if data.ConsumeBool():
            payload = spoiled(atheris.FuzzedDataProvider(data.ConsumeBytes(12)), payload)
            kind = data.ConsumeIntInRange(0, 5)
            length = data.ConsumeUInt(4) if data.ConsumeIntInRange(0, 9) == 9 else None
        content += FrameHeader(length or len(payload), kind, sequence, 1, crc32(payload)).pack(log_id) + payload
    return content


def main(folder):
    killed(pages(2), folder)
    real, disk = open_log(folder), OneSegment()
    sound, frames = real.path(1).read_bytes(), [frame for frame, _ in Cursor(real, 1)]

    def read_everything(raw):
        data = atheris.FuzzedDataProvider(raw)
        disk.content = spoiled(data, sound) if data.ConsumeBool() else forged(data, sound, frames, real.log_id)
        with suppress(OplogError):
            log = Log(real.folder, disk)
            check_frames(log)
            list(Cursor(log, 1, with_tail=True, checks_payloads=True))
            list(Checkpoints(log, 1, with_unfinished=True))
            log.lines.line(log.lines.head())

    atheris.Setup(sys.argv, read_everything)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as project:
        main(Path(project))
