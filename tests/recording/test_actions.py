import asyncio
import inspect
import sqlite3
import urllib.error
import urllib.request
from collections import namedtuple
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
import requests

from oplog.errors import SyncStopped
from oplog.recording.actions import action
from oplog.recording.values import from_json

Point = namedtuple("Point", "x y")


class Colour(Enum):
    RED = "red"


@dataclass(frozen=True)
class Page:
    rows: list
    colour: Colour


class Throttled(Exception):
    def __init__(self, seconds, *, why):
        super().__init__(f"wait {seconds} s")
        self.seconds = seconds


VALUES = [
    *(None, True, -(2**70), 0.1, float("nan"), float("-inf"), "é\0\ud800", b"\x00\xff", bytearray(b"a")),
    *(Decimal("1.10"), date(2024, 2, 29), time(1, 2, 3, 4), timedelta(-1, 2, 3), UUID(int=7), datetime(2024, 1, 1)),
    *(
        datetime(2024, 1, 1, tzinfo=timezone.utc),
        datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    ),
    *((1, [2]), {1: "a", (2, 3): "b"}, {"$decimal": "text"}, {1}, Point(1, Decimal(2)), Page([{}], Colour.RED)),
]


def raised_by(function):
    try:
        function()
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


def test_every_form_does_nothing_in_a_plain_run():
    def fetch(page, size=2):
        """Its own words."""
        return page * size

    for mark in (action, action(), action("pages"), action(name="pages"), action("a", match=lambda: 1 / 0, later=1)):
        assert (mark(fetch)(3), mark(fetch).__doc__) == (6, "Its own words.")
        assert inspect.signature(mark(fetch)) == inspect.signature(fetch)


def test_results_come_back_intact_and_the_body_does_not_run(tape):
    calls = []

    @action
    def fetch(place):
        calls.append(place)
        return VALUES[place]

    tape.record(lambda: list(map(fetch, range(len(VALUES)))))
    assert repr(tape.replay(lambda: [fetch(place=place) for place in range(len(VALUES))])) == repr(VALUES)
    assert len(calls) == len(VALUES)


def test_a_result_is_recorded_before_the_connector_changes_it(tape):
    fetch = action("rows")(lambda: [1])
    assert tape.same(lambda: fetch().pop()) == 1


def test_match_chooses_what_identifies_a_call(tape):
    class Client:
        @action("rows", match=lambda self, page, request, size: {"page": page})
        def fetch(self, page, request, size=10):
            return page

        @action
        def count(self, table, connection):
            return len(table)

    tape.record(lambda: (Client().fetch(1, "first request"), Client().count("abc", object())))
    assert tape.replay(lambda: (Client().count("abc", object()), Client().fetch(1, "another"))) == (3, 1)
    assert "first request" not in tape.text
    with pytest.raises(SyncStopped, match="page is 2, and was 1"):
        tape.replay(lambda: Client().fetch(2, "first request"))


def test_generators(tape):
    @action
    def numbers(fails):
        yield from (1, Decimal(2))
        if fails:
            raise Throttled(3, why="")
        return "done"

    def run(wanted=1):
        found = []
        with pytest.raises(Throttled):
            found.extend(numbers(True))
        whole, part = numbers(False), numbers(None)
        found += [next(whole), *islice(part, wanted), next(whole)]
        return found, raised_by(lambda: next(whole)).value

    assert tape.same(run) == ([1, 2, 1, 1, 2], "done")
    with pytest.raises(SyncStopped, match="only the first items"):
        tape.replay(lambda: run(2))


def test_coroutines(tape):
    @action
    async def total():
        return 2

    @action
    async def numbers(count):
        for number in range(count):
            yield number

    async def run():
        return [number async for number in numbers(await total())]

    assert tape.same(lambda: asyncio.run(run())) == [0, 1]


def test_exceptions_keep_their_class_message_and_attributes(tape, server):
    server.routes["/gone"] = lambda call: call.send({"why": "deleted"}, 410)

    def throttle():
        raise Throttled(3, why="")

    attempts = {
        "own": (throttle, lambda error: error.seconds),
        "key": (lambda: {}["k"], lambda error: error.args),
        "file": (lambda: open(tape.recording.folder / "absent"), lambda error: error.errno),  # noqa: SIM115
        "sql": (lambda: sqlite3.connect(":memory:").execute("select x"), type),
        "requests": (lambda: requests.get(f"{server.url}/gone").raise_for_status(), lambda e: e.response.json()),
        "urllib": (lambda: urllib.request.urlopen(f"{server.url}/gone"), lambda e: (e.code, e.headers["Date"])),
    }

    def run():
        errors = {name: raised_by(action(name)(pair[0])) for name, pair in attempts.items()}
        return [(type(error).__name__, str(error), attempts[name][1](error)) for name, error in errors.items()]

    assert tape.same(run, server)[4][2] == {"why": "deleted"}
    assert '"subject":"GET' not in tape.text


def test_a_result_that_is_not_data_fails_the_recording(tape):
    with pytest.raises(SyncStopped, match=r"the action connect is not plain data: a builtins.object"):
        tape.record(action("connect")(lambda: object()))


def test_a_recording_cannot_name_code_to_run(tmp_path):
    path = str(tmp_path / "made")
    assert from_json({"$enum": ["_io:FileIO", path]}) == path
    assert from_json({"$object": ["_io:FileIO", {"file": path, "mode": "w"}]}) == (path, "w")
    error = {"classes": ["_io:FileIO", "this:Zen"], "message": "", "args": [path, "w"], "attributes": {}}
    assert isinstance(from_json({"$error": error}), Exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "argument", [lambda n: Path(f"page{n}.csv"), range, lambda n: SimpleNamespace(page=n), Fraction]
)
def test_an_argument_that_is_data_of_another_kind_counts(tape, argument):
    fetch = action("fetch")(lambda query: "rows")
    tape.record(lambda: fetch(argument(1)))
    assert tape.replay(lambda: fetch(argument(1))) == "rows"
    with pytest.raises(SyncStopped, match="not recorded"):
        tape.replay(lambda: fetch(argument(2)))
