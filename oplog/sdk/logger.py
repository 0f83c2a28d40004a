"""`Logging`, which connectors call `log`."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import ClassVar

from oplog.run.console import Console
from oplog.run.messages import keep_message
from oplog.run.streams import masked
from oplog.sink.failure import own_traceback


class Level(IntEnum):
    DEBUG = 1
    FINE = 2
    INFO = 3
    WARNING = 4
    ERROR = 5
    SEVERE = 6
    CRITICAL = 7


_console = Console()


@contextmanager
def logging_to(console: Console) -> Iterator[None]:
    global _console
    previous, _console = _console, console
    try:
        yield
    finally:
        _console = previous


def _log(level: Level, message: object, exception: BaseException | None = None) -> None:
    if level < (Logging.LOG_LEVEL or Level.DEBUG):
        return
    text = masked(f"{message}\n{own_traceback(exception)}" if exception else str(message))
    keep_message(level.name, text)
    _console.say(level.name, text, "connector")


class Logging:
    Level = Level
    LOG_LEVEL: ClassVar[int | None] = Level.DEBUG

    @staticmethod
    def debug(message: object) -> None:
        _log(Level.DEBUG, message)

    @staticmethod
    def fine(message: object) -> None:
        _log(Level.FINE, message)

    @staticmethod
    def info(message: object) -> None:
        _log(Level.INFO, message)

    @staticmethod
    def warning(message: object) -> None:
        _log(Level.WARNING, message)

    @staticmethod
    def error(message: object, exception: BaseException | None = None) -> None:
        _log(Level.ERROR, message, exception)

    @staticmethod
    def severe(message: object, exception: BaseException | None = None) -> None:
        _log(Level.SEVERE, message, exception)

    @staticmethod
    def critical(message: object, exception: BaseException | None = None) -> None:
        _log(Level.CRITICAL, message, exception)
