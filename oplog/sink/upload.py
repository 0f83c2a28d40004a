"""A file that goes with a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

CHUNK_BYTES = 2 << 20


@runtime_checkable
class ByteStream(Protocol):
    def read(self, size: int = -1, /) -> bytes: ...


@dataclass(frozen=True)
class FileUpload:
    """Making one checks nothing: the operation that it is passed to does."""

    path: str
    stream: ByteStream
    expected_bytes: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.path, str):
            object.__setattr__(self, "path", self.path.strip())

    def check(self) -> None:
        if not isinstance(self.path, str) or not self.path:
            raise ValueError("a file's path must be a str that is not empty")
        if "\0" in self.path or "//" in self.path or self.path.endswith("/"):
            raise ValueError(f"the file path {self.path!r} must not hold NUL or //, nor end in /")
        if not isinstance(self.stream, ByteStream):
            raise ValueError(f"a file's stream needs a read(size) method, which {type(self.stream).__name__} lacks")
        size = self.expected_bytes
        if size is not None and (type(size) is not int or not 0 <= size < 2**63):
            raise ValueError(f"expected_bytes must be an int of 0 or more, or None, not {size!r}")

    def chunks(self) -> Iterator[bytes]:
        """Full chunks, however little each read gives."""
        held = bytearray()
        while True:
            piece = self.stream.read(CHUNK_BYTES - len(held))
            if not isinstance(piece, bytes):
                raise TypeError(f"a file's stream gave {type(piece).__name__}, not bytes; open it with 'rb'")
            held += piece
            while len(held) >= CHUNK_BYTES or (held and not piece):
                yield bytes(held[:CHUNK_BYTES])
                del held[:CHUNK_BYTES]
            if not piece:
                return
