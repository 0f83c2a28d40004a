"""Prints a command's answer, as text or as JSON."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from decimal import Decimal

import msgspec

from oplog.run.console import printable
from oplog.run.streams import reader_may_leave


@contextmanager
def answer(as_json: bool) -> Iterator[Callable[[object, Iterable[str]], None]]:
    """For a command that prints as it goes: with `--json`, that goes to standard error."""
    stdout = sys.stdout

    def show_on_stdout(value: object, lines: Iterable[str]) -> None:
        with redirect_stdout(stdout):
            show(as_json, value, lines)

    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        yield show_on_stdout


def as_json_text(value: object, *, indent: int | None = None, ensure_ascii: bool = True) -> str:
    """msgspec knows our types. The standard library escapes everything that a terminal could act on."""
    return json.dumps(
        _plain(msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=str)),
        indent=indent,
        ensure_ascii=ensure_ascii,
    )


def _plain(value: object) -> object:
    """JSON has no NaN or infinity, and a decimal is a number only where that loses nothing."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal):
        if value.as_tuple().exponent == 0:
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def show(as_json: bool, value: object, lines: Iterable[str]) -> None:
    with reader_may_leave(sys.stdout):
        if as_json:
            print(as_json_text(value, indent=2))
        else:
            for line in lines:
                print(printable(line))
        sys.stdout.flush()
