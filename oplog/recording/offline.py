"""Keeps a replay off the network. Python reports every connection and look-up that it is about to make."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import ModuleType
from typing import Any, NoReturn
from weakref import WeakSet

from oplog.environment import environment
from oplog.recording.patches import once_imported, patched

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
# These drivers connect in C, of which Python reports nothing. So their `connect` refuses instead.
_DRIVERS = (
    *("psycopg", "psycopg2", "MySQLdb", "mysql.connector", "mariadb", "pyodbc", "pymssql"),
    *("cx_Oracle", "oracledb", "ibm_db", "hdbcli.dbapi", "teradatasql"),
)
_refuse: Callable[[str], NoReturn] | None = None
# The threads that a replayed connector has left behind. They stay offline for good.
_left_running: "WeakSet[threading.Thread]" = WeakSet()


@contextmanager
def offline(refuse: Callable[[str], NoReturn]) -> Iterator[None]:
    _listen()
    earlier = set(threading.enumerate())
    with (
        patched(sys.modules[__name__], "_refuse", refuse),
        environment({VARIABLE: "1"}),
        once_imported(dict.fromkeys(_DRIVERS, _unable_to_connect)),
    ):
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


@contextmanager
def _unable_to_connect(driver: ModuleType) -> Iterator[None]:
    def guarded(connect: Callable[..., Any]) -> Callable[..., Any]:
        def connect_outside_a_replay(*arguments: Any, **options: Any) -> Any:
            _refuse_to_reach(f"a database through {driver.__name__}")
            return connect(*arguments, **options)

        return connect_outside_a_replay

    with ExitStack() as stack:
        owners: list[Any] = [driver]
        if driver.__name__ == "psycopg":
            owners += [driver.Connection, driver.AsyncConnection]
        for owner in owners:
            if hasattr(owner, "connect"):
                stack.enter_context(patched(owner, "connect", guarded(owner.connect)))
        yield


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
    _refuse_to_reach(":".join(map(str, address[:2])) if isinstance(address, tuple) else address)


def _refuse_to_reach(place: str) -> None:
    if _refuse:
        _refuse(
            f"the connector tried to reach {place}, which a replay does not allow. Only requests, urllib3, urllib and "
            "httpx are recorded by themselves. Make this connection inside the function that uses it, mark that "
            "with @action, and record again."
        )
