"""Masks what goes straight to descriptors 1 and 2, as from a C library or another program. Not for Windows.

The descriptors are pointed at *channels*, which another process copies to where they led before. A thread would not
do: it would lose the last words of a crash, and C code that filled a channel while it held the GIL would wait for ever.
"""

import fcntl
import io
import marshal
import os
import select
import subprocess
import sys
import termios
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress

from oplog.run.isolation import OUR_ROOT

# A service manager sends SIGTERM to every process, and the connector's last words come after it.
_BOOTSTRAP = """
import _signal, sys
_signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
sys.path.append(sys.argv[1])
from oplog.run.relay_process import main
"""
# A program that writes without a pause never lets the relay catch up.
_WAIT_FOR_ORDER_MS = 100
_WAIT_AT_THE_END_MS = 2000


class Relay:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._names: Mapping[str, str] = {}
        self._lock = threading.RLock()
        self._originals = {number: _copy_of(number) for number in (1, 2) if _is_standard(number)}
        # Sharing a channel keeps their order. But a pager reads keys from the terminal that standard error names.
        is_shared = len(self._originals) == 2 and os.path.sameopenfile(1, 2) and not os.isatty(1)
        channels = {number: _new_channel(number) for number in ([1] if is_shared else self._originals)}
        sources = {number: reading for number, (reading, _) in channels.items()}
        busy, busy_writing = os.pipe()
        self._unread_orders, self._orders = os.pipe()
        self._under_way = [*sources.values(), busy]  # In the order in which output passes them.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", f"{_BOOTSTRAP}main({busy}, {busy_writing}, {sources})", OUR_ROOT],
            stdin=self._unread_orders,
            pass_fds=[*self._under_way, busy_writing],
            start_new_session=True,
        )
        for number in self._originals:
            os.dup2(channels[1 if is_shared else number][1], number)
        for end in (busy_writing, *(writing for _, writing in channels.values())):
            os.close(end)
        self._identities = {number: os.fstat(number) for number in self._originals}

    def mask(self, names: Mapping[str, str]) -> None:
        """`names` has the name of each spelling of a secret. They apply to whatever is written after this call."""
        if os.getpid() == self._owner:
            with self._lock:
                added, removed = dict(names.items() - self._names.items()), list(self._names.keys() - names.keys())
                self._names = names
                if added or removed:
                    self._order(marshal.dumps((added, removed)))

    def original(self, number: int) -> io.FileIO | None:
        """Where the descriptor led before, unless the program has since pointed it somewhere else."""
        identity = self._identities.get(number)
        return self._originals[number] if identity and os.path.samestat(os.fstat(number), identity) else None

    def catch_up(self) -> None:
        """Before a write to an original, so that it comes after what was written to the channels."""
        self._wait_until_empty(self._under_way, _WAIT_FOR_ORDER_MS)

    def flush(self) -> None:
        """Passes on all that has been written, and what C code in this process has left in its buffers."""
        if os.getpid() == self._owner:
            with suppress(ImportError):  # Python can be built without ctypes.
                _flush_stdout_of_c()
            self._wait_until_empty(self._under_way, _WAIT_AT_THE_END_MS)
            self._order(b"")
            self._wait_until_empty([self._unread_orders, *self._under_way], _WAIT_AT_THE_END_MS)

    def close(self) -> None:
        """The relay's process stays for as long as any program that has inherited a channel."""
        self.flush()
        for number, original in self._originals.items():
            with suppress(OSError):
                if self.original(number):
                    os.dup2(original.fileno(), number)
        for end in (self._orders, self._unread_orders, *self._under_way):
            os.close(end)
        threading.Thread(target=self._process.wait, name="oplog-relay", daemon=True).start()

    def _order(self, order: bytes) -> None:
        with self._lock, open(self._orders, "wb", closefd=False) as orders:
            orders.write(len(order).to_bytes(4, "little") + order)

    def _wait_until_empty(self, ends: list[int], limit_ms: int) -> None:
        """It uses no clock and no `sleep`, which a replay has replaced."""
        pipes = select.poll()
        for end in ends:
            pipes.register(end, select.POLLIN)
        for _ in range(limit_ms):
            if not any(events == select.POLLIN for _, events in pipes.poll(0)):
                return
            select.poll().poll(1)


def _flush_stdout_of_c() -> None:
    """To flush every stream would be to wait for a thread that is reading standard input."""
    import ctypes  # Only now, since it is slow to import.

    library = ctypes.CDLL(None)
    for name in ("stdout", "__stdoutp"):  # The second is its name on macOS and FreeBSD.
        with suppress(ValueError):
            library.fflush(ctypes.c_void_p.in_dll(library, name))


def _is_standard(number: int) -> bool:
    """False if it is closed, or if a file that Python opened has taken its place."""
    try:
        return os.get_inheritable(number)
    except OSError:
        return False


def _copy_of(number: int) -> io.FileIO:
    """It stays open for as long as anything refers to it, since a thread may be printing as the relay is closed."""
    file = io.FileIO(os.dup(number), "w", closefd=False)
    weakref.finalize(file, os.close, file.fileno()).atexit = False
    return file


def _new_channel(number: int) -> tuple[int, int]:
    """Its ends to read and to write. A debugger edits lines only if standard output is a terminal, so it stays one."""
    if number == 1 and os.isatty(number):
        with suppress(OSError, termios.error):
            settings, size = termios.tcgetattr(number), fcntl.ioctl(number, termios.TIOCGWINSZ, bytes(8))
            settings[1] &= ~termios.OPOST  # The real terminal adds the carriage returns.
            reading, writing = os.openpty()
            termios.tcsetattr(writing, termios.TCSANOW, settings)
            fcntl.ioctl(writing, termios.TIOCSWINSZ, size)
            return reading, writing
    return os.pipe()
