"""How long to wait for a destination that fails for a passing reason."""

from collections.abc import Iterator

# For when nobody is fetching any more, and a person is waiting.
LAST_WAITS_SECONDS = (0.2, 0.5, 1.0, 2.0, 4.0)
_WAIT_SECONDS_MAX = 30.0


def growing_waits() -> Iterator[float]:
    seconds = 0.25
    while True:
        yield seconds
        seconds = min(2 * seconds, _WAIT_SECONDS_MAX)
