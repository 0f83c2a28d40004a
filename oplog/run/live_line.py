"""A line at the bottom of a terminal that is redrawn in place, and steps aside for whatever else is printed."""

import shutil
import sys
import threading
import traceback
from typing import Any, TextIO

_DEBUGGER_MODULES = ("bdb", "pdb")


class LiveLine:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._streams = sys.stdout, sys.stderr
        self._width = 0
        self._is_at_line_start = True
        sys.stdout, sys.stderr = _Watched(sys.stdout, self), _Watched(sys.stderr, self)

    def show(self, text: str) -> None:
        with self._lock:
            if self._is_at_line_start and not _is_debugging():
                text = text[: (shutil.get_terminal_size().columns or 80) - 1]
                self._draw(f"\r{text.ljust(self._width)}\r")
                self._width = len(text)

    def write(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self.clear()
            if text and stream.isatty():
                self._is_at_line_start = text.endswith("\n")
            return stream.write(text)

    def clear(self) -> None:
        with self._lock:
            if self._width:
                self._draw(f"\r{' ' * self._width}\r")
                self._width = 0

    def close(self) -> None:
        self.clear()
        sys.stdout, sys.stderr = self._streams

    def _draw(self, text: str) -> None:
        self._streams[0].write(text)
        self._streams[0].flush()


class _Watched:
    def __init__(self, stream: TextIO, line: LiveLine) -> None:
        self._stream = stream
        self._line = line

    def write(self, text: str) -> int:
        return self._line.write(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_debugging() -> bool:
    """A debugger's prompt, and what is typed at it, do not pass through `sys.stdout`."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_globals.get("__name__") in _DEBUGGER_MODULES for frame in frames)
