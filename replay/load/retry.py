"""How long to wait for a destination that fails for a passing reason."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from oplog.errors import Held

# For when nobody is fetching any more, and a person is waiting.
LAST_WAITS_SECONDS = (0.2, 0.5, 1.0, 2.0, 4.0)
VIEWER_WAIT_SECONDS = 10
VIEWER_POLL_SECONDS = 0.25
_WAIT_SECONDS_MAX = 30.0

_Result = TypeVar("_Result")


def growing_waits() -> Iterator[float]:
    seconds = 0.25
    while True:
        yield seconds
        seconds = min(2 * seconds, _WAIT_SECONDS_MAX)


def with_last_waits(
    step: Callable[[], _Result],
    *,
    may_pass: Callable[[Exception], bool],
    progress: Callable[[], int],
    warn: Callable[[Exception, float], None],
) -> _Result:
    """Tries the step again, and gives up only after several failures with no progress between them."""
    waits, seen, viewer_deadline = iter(LAST_WAITS_SECONDS), progress(), None
    while True:
        try:
            return step()
        except Exception as error:
            if not may_pass(error):
                raise
            if seen != (seen := progress()):
                waits = iter(LAST_WAITS_SECONDS)
            if isinstance(error, Held):
                if viewer_deadline is None:
                    viewer_deadline = time.monotonic() + VIEWER_WAIT_SECONDS
                    warn(error, VIEWER_WAIT_SECONDS)
                seconds = VIEWER_POLL_SECONDS if time.monotonic() < viewer_deadline else None
            elif (seconds := next(waits, None)) is not None:
                warn(error, seconds)
            if seconds is None:
                raise
            time.sleep(seconds)
