"""Prints a command's answer, as text or as JSON."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

import msgspec

from oplog.api.console import printable


@contextmanager
def answer(as_json: bool) -> Iterator[Callable[[object, Iterable[str]], None]]:
    """For a command that prints as it goes: with `--json`, that goes to standard error."""
    stdout = sys.stdout

    def show_on_stdout(value: object, lines: Iterable[str]) -> None:
        with redirect_stdout(stdout):
            show(as_json, value, lines)

    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        yield show_on_stdout


def show(as_json: bool, value: object, lines: Iterable[str]) -> None:
    if as_json:
        # By way of the standard library, which escapes everything that a terminal could act on.
        print(json.dumps(json.loads(msgspec.json.encode(value, enc_hook=str)), indent=2))
    else:
        for line in lines:
            print(printable(line))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
