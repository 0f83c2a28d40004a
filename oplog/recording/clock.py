"""The connector's clock in a replay. It shows the time of the recording, and sleeping moves it on at once.

It follows the recorded answers rather than the real time, so a replay sees the same times however slowly it runs.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import time_machine

from oplog.environment import environment
from oplog.recording.patches import patched

_NANOSECONDS = 10**9
# No two readings are the same, so that a connector can divide by the time that has passed.
_TICK_NANOSECONDS = 1000
# An edited connector may read the clock at any other point of the run, and a little before or after it.
_SLACK_SECONDS = 120
# A thread that sleeps again and again with no answer between may be waiting for another, which needs real time.
_FREE_SLEEPS = 20
_POLL_SECONDS = 0.002
# The log's times, and the timeouts of these modules, stay real.
_ON_THE_REAL_CLOCK = ("oplog.", "asyncio.", "subprocess", "multiprocessing.")
_sleep, _async_sleep, _monotonic, _perf_counter = time.sleep, asyncio.sleep, time.monotonic, time.perf_counter


class _Thread(threading.local):
    """Each thread skips its own sleeps, so that one which only waits does not rush the others' clock."""

    ahead_ns = 0
    skipped_seconds = 0.0
    # A sleep moves the clock only when the thread next reads it. Otherwise a loop that polls would run it far ahead.
    last_sleep_seconds = 0.0
    sleeps = 0


class Clock:
    def __init__(self, started: float, seconds: float, zone: str) -> None:
        self.slack_seconds = slack_seconds(seconds)
        self._started_ns = round(started * 1e6) * 1000
        self._answered_ns = 0
        self._zone = zone
        self._thread = _Thread()
        self._other_threads = set(threading.enumerate()) - {threading.current_thread()}

    def move_to(self, seconds: float) -> None:
        """An answer has come, which the recorded run had so many seconds after its start."""
        self._answered_ns = max(self._answered_ns, round(seconds * 1e6) * 1000)
        thread = self.settled()
        thread.ahead_ns = thread.sleeps = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            traveller = stack.enter_context(time_machine.travel(self._started_ns / _NANOSECONDS))
            stack.enter_context(patched(traveller, "time_ns", self._time_ns))
            stack.enter_context(_in_zone(self._zone))
            stack.enter_context(patched(sys.modules[__name__], "_running", self))
            stack.enter_context(patched(time, "sleep", _skipping_sleep))
            stack.enter_context(patched(asyncio, "sleep", _skipping_async_sleep))
            stack.enter_context(patched(time, "monotonic", lambda: _monotonic() + _skipped_seconds()))
            stack.enter_context(patched(time, "perf_counter", lambda: _perf_counter() + _skipped_seconds()))
            yield

    def _time_ns(self) -> int:
        if not _clock_of(sys._getframe(1)):
            return time_machine.escape_hatch.time.time_ns()
        thread = self.settled()
        thread.ahead_ns += _TICK_NANOSECONDS
        return self._started_ns + self._answered_ns + thread.ahead_ns

    def skip(self, seconds: float) -> float:
        """Notes a sleep, and returns how long the thread should really wait."""
        thread = self._thread
        thread.last_sleep_seconds, thread.sleeps = max(seconds, 0), thread.sleeps + 1
        is_polling = thread.sleeps > _FREE_SLEEPS and sum(map(self._is_the_connectors, threading.enumerate())) > 1
        return min(seconds, _POLL_SECONDS if is_polling else 0)

    def _is_the_connectors(self, thread: threading.Thread) -> bool:
        return thread not in self._other_threads and not thread.name.startswith("oplog")

    def settled(self) -> _Thread:
        thread = self._thread
        if thread.last_sleep_seconds:
            thread.ahead_ns += round(thread.last_sleep_seconds * _NANOSECONDS)
            thread.skipped_seconds += thread.last_sleep_seconds
            thread.last_sleep_seconds = 0
        return thread


# A library that is first imported during a replay may keep these functions, so they ask each time whose turn it is.
_running: Clock | None = None


def _skipping_sleep(seconds: float) -> None:
    clock = _clock_of(sys._getframe(1))
    _sleep(clock.skip(seconds) if clock else seconds)


async def _skipping_async_sleep(delay: float, result: Any = None) -> Any:
    return await _async_sleep(_running.skip(delay) if _running else delay, result)


def _skipped_seconds() -> float:
    clock = _clock_of(sys._getframe(2))
    return clock.settled().skipped_seconds if clock else 0


def slack_seconds(recorded_seconds: float) -> float:
    """How far a time that comes from the clock may be from the recorded one."""
    return recorded_seconds + _SLACK_SECONDS


def local_zone() -> str:
    """As a value for `TZ`: the zone's name if the system tells it, or else its present offset."""
    named = os.environ.get("TZ") or os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2]
    offset = time.strftime("%z")
    return named or f"<{offset}>{'-' if offset[0] == '+' else '+'}{offset[1:3]}:{offset[3:5]}"


@contextmanager
def _in_zone(zone: str) -> Iterator[None]:
    """A recording is made on a laptop and replayed in CI. Windows gives a process no way to change its zone."""
    if sys.platform == "win32":
        yield
        return
    try:
        with environment({"TZ": zone}):
            time.tzset()
            yield
    finally:
        time.tzset()


def _clock_of(frame: FrameType) -> Clock | None:
    """None if the code in this frame is on the real clock."""
    while frame.f_globals.get("__name__") == "time_machine" and frame.f_back:
        frame = frame.f_back
    return None if str(frame.f_globals.get("__name__")).startswith(_ON_THE_REAL_CLOCK) else _running
