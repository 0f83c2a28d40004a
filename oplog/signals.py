"""The signals that ask a command to stop. Each of them acts as Ctrl-C does, and sets its own exit status."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from signal import Signals

_STOPPING = [known for known in Signals if known.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


class _Terminated(KeyboardInterrupt):
    def __init__(self, received: Signals) -> None:
        super().__init__(received)
        self.received = received


class _Handler:
    """A type of its own, so that our handlers can be told from the program's."""

    def __init__(self, handle: Callable[[Signals], None]) -> None:
        self._handle = handle

    def __call__(self, number: int, frame: object) -> None:
        self._handle(Signals(number))


def interrupt_for(received: Signals) -> KeyboardInterrupt:
    return KeyboardInterrupt() if received == Signals.SIGINT else _Terminated(received)


def signal_of(interrupt: KeyboardInterrupt) -> Signals:
    return interrupt.received if isinstance(interrupt, _Terminated) else Signals.SIGINT


def exit_status_after(received: Signals) -> int:
    return 128 + received


def stopping_on_signals() -> AbstractContextManager[None]:
    """Inside, each of them raises `KeyboardInterrupt`, so that files are closed and scratch files removed."""
    return handling_signals(_raise)


@contextmanager
def handling_signals(handle: Callable[[Signals], None]) -> Iterator[None]:
    """Leaves alone a signal that the program handles or ignores, as under `nohup`. Only the main thread gets any."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _STOPPING if is_main and _is_ours_to_take(number)]
    previous = {number: signal.signal(number, _Handler(handle)) for number in taken}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _raise(received: Signals) -> None:
    raise interrupt_for(received)


def _is_ours_to_take(number: Signals) -> bool:
    return signal.getsignal(number) is _default(number) or isinstance(signal.getsignal(number), _Handler)


def _default(number: Signals) -> Callable[..., object] | signal.Handlers:
    return signal.default_int_handler if number == Signals.SIGINT else signal.SIG_DFL


def _restore_defaults() -> None:
    """A pool ends its forked workers with SIGTERM, which must simply end them."""
    for number in _STOPPING:
        if isinstance(signal.getsignal(number), _Handler):
            signal.signal(number, _default(number))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_defaults)
