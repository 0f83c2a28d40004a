"""Keeps a replay off the network. Python reports every connection and look-up that it is about to make."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn
from weakref import WeakSet

from oplog.recording.patches import environment, patched

# It tells a worker process that it is part of a replay.
VARIABLE = "OPLOG_REPLAYING"
_ADDRESS_PLACES = {
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.sendmsg": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
    "socket.gethostbyaddr": 0,
    "socket.getnameinfo": 0,
}
_refuse: Callable[[str], NoReturn] | None = None
# The threads that a replayed connector has left behind. They stay offline for good.
_left_running: "WeakSet[threading.Thread]" = WeakSet()


@contextmanager
def offline(refuse: Callable[[str], NoReturn]) -> Iterator[None]:
    _listen()
    earlier = set(threading.enumerate())
    with patched(sys.modules[__name__], "_refuse", refuse), environment({VARIABLE: "1"}):
        try:
            yield
        finally:
            _left_running.update(set(threading.enumerate()) - earlier)


def keep_worker_offline() -> None:
    """For a worker that was spawned, and so has nothing of its parent's but the environment."""
    global _refuse

    def refuse(message: str) -> NoReturn:
        raise RuntimeError(message)

    if VARIABLE in os.environ:
        _listen()
        _refuse = refuse


@cache
def _listen() -> None:
    """Python has no way to remove such a hook, so there is one, which does nothing outside a replay."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _ADDRESS_PLACES:
        return
    if _left_running and threading.current_thread() in _left_running:
        raise SystemExit  # A thread ends on this without a word.
    if _refuse is None:
        return
    address, caller = arguments[_ADDRESS_PLACES[event]], sys._getframe(1)
    # These join a process to itself or to its workers.
    is_inner = "socketpair" in caller.f_code.co_name or caller.f_globals.get("__name__") == "multiprocessing.connection"
    if address is None or is_inner:
        return
    if event == "socket.getaddrinfo":
        address = arguments[:2]
    place = ":".join(map(str, address[:2])) if isinstance(address, tuple) else address
    _refuse(
        f"the connector tried to reach {place}, which a replay does not allow. Only requests, urllib3, urllib and "
        "httpx are recorded by themselves. Mark the function that makes this connection with @action, and record again."
    )
