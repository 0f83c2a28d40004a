"""Answers a connector's questions from a recording."""

import gzip
import threading
import zlib
from array import array
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from msgspec import UNSET

from oplog.recording import varying
from oplog.recording.actions import Call
from oplog.recording.answers import Answer, answer_at, answers_in
from oplog.recording.clock import Clock
from oplog.recording.misses import not_recorded, shown
from oplog.recording.questions import Fields, Question, Request, question_of_call, question_of_request
from oplog.recording.values import from_json
from oplog.run.stopping import Stop
from oplog.words import counted

# Threads ask in nearly the recorded order, so the best answer is among the first few that are left.
_CANDIDATES_MAX = 64


class Reply(NamedTuple):
    """A response as it goes to a client. If the body is not whole, reading past it calls `fail`, which may raise."""

    status: int
    reason: str
    headers: list[tuple[str, str]]
    body: bytes
    fail: Callable[[], None] | None


@dataclass(slots=True)
class _Entry:
    offset: int
    varying: Fields | None


class Player:
    """Safe to call from any thread. Each answer is given once, and is read from the file only then.

    While `learned` is a dict, a question that differs from a recorded one only by chance is given its answer, and
    the patterns that would match both are noted under that answer's offset.
    """

    def __init__(self, path: Path, stop: Stop, clock: Clock, learned: dict[int, Fields] | None = None) -> None:
        self.stop = stop
        self.has_refused = False
        self._path = path
        self._clock = clock
        self._learned = learned
        self._lock = threading.RLock()
        self._last = -1
        self._waiting: dict[int, list[_Entry]] = {}
        self._varying_names: dict[str, list[frozenset[str]]] = {}
        self._steps: dict[int, array[int]] = {}
        self._alike: dict[int, dict[int, Fields]] = {}
        for offset, answer in answers_in(path):
            self._index(offset, answer)
        self._file = path.open("rb", buffering=1 << 16)

    @property
    def unasked(self) -> int:
        return sum(map(len, (*self._waiting.values(), *self._alike.values())))

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def reply_to(self, request: Request) -> Reply:
        question = question_of_request(request)
        answer = self._answer_to(question)
        if not (response := answer.response):
            raise from_json(answer.raised)
        headers, body = _encoded_again(response.header_pairs(), response.body, request.method, bool(response.rest))

        def fail() -> None:
            if answer.raised is not UNSET:
                raise from_json(answer.raised)
            if response.rest == "unread":
                self._refuse(f"the recording has only the start of the response to\n  {shown(question)}")

        return Reply(response.status, response.reason, headers, body, fail if response.rest else None)

    def call(self, call: Call) -> Any:
        answer = self._answer_to(question_of_call(call))
        if answer.generator:
            items = self._items(answer)
            return _asynchronously(items) if answer.is_async else items
        return _outcome(answer)

    async def call_async(self, call: Call) -> Any:
        return self.call(call)

    def _index(self, offset: int, answer: Answer) -> None:
        if not answer.subject:
            self._steps.setdefault(answer.generator, array("q")).append(offset)
        elif self._learned is not None:
            self._alike.setdefault(hash((answer.subject, frozenset(answer.fields))), {})[offset] = answer.fields
        else:
            names, known = frozenset(answer.varying), self._varying_names.setdefault(answer.subject, [])
            if names not in known:
                known.append(names)
                known.sort(key=len)
            key = _key(answer.subject, answer.fields, names)
            self._waiting.setdefault(key, []).append(_Entry(offset, answer.varying or None))

    def _answer_to(self, question: Question) -> Answer:
        self.stop.check()
        with self._lock:
            offset = self._take(question) if self._learned is None else self._learn(question, self._learned)
        if offset is None:
            self._refuse(not_recorded(question, self._path, self._clock.slack_seconds, self._last + 1))
        self._last = offset
        return self._read(offset)

    def _read(self, offset: int) -> Answer:
        with self._lock:
            answer = answer_at(self._file, offset)
        self._clock.move_to(answer.at)
        return answer

    def _take(self, question: Question) -> int | None:
        for names in self._varying_names.get(question.subject, ()):
            if not names <= question.fields.keys():
                continue
            exact = {name: value for name, value in question.fields.items() if name not in names}
            entries = self._waiting.get(key := _key(question.subject, exact, names), [])
            if entries and (place := self._nearest(entries, question.fields)) is not None:
                if len(entries) == 1:
                    del self._waiting[key]
                return entries.pop(place).offset
        return None

    def _nearest(self, entries: list[_Entry], fields: Fields) -> int | None:
        best, least = None, self._clock.slack_seconds
        for place, entry in enumerate(entries):
            if not entry.varying:
                return place
            distance = max(varying.distance(pattern, fields[name]) for name, pattern in entry.varying.items())
            if distance < least:
                best, least = place, distance
            if best is not None and (not least or place >= _CANDIDATES_MAX):
                break
        return best

    def _learn(self, question: Question, learned: dict[int, Fields]) -> int | None:
        """Takes the answer whose question is the same, or else the one that differs least."""
        candidates = self._alike.get(hash((question.subject, frozenset(question.fields))), {})
        offset = next((offset for offset, fields in candidates.items() if fields == question.fields), None)
        if offset is None:
            guesses = ((self._patterns(fields, question.fields), offset) for offset, fields in candidates.items())
            fitting = islice(((patterns, offset) for patterns, offset in guesses if patterns), _CANDIDATES_MAX)
            if (best := min(fitting, key=lambda guess: _looseness(guess[0], question.fields), default=None)) is None:
                return None
            offset = best[1]
            learned[offset] = best[0]
        del candidates[offset]
        return offset

    def _patterns(self, recorded: Fields, asked: Fields) -> Fields | None:
        # A worker that has run past the end of the recording asks for other ids, which look just like random words.
        may_be_random = not self.stop.may_be_ahead_of_the_limit
        patterns = {}
        for name, text in recorded.items():
            if text != asked[name]:
                pattern = varying.pattern_for(text, asked[name], self._clock.slack_seconds, may_be_random=may_be_random)
                if pattern is None:
                    return None
                patterns[name] = pattern
        return patterns

    def _items(self, answer: Answer) -> Generator[Any, None, Any]:
        for offset in self._steps.get(answer.generator, ()):
            self.stop.check()
            step = self._read(offset)
            if step.yielded is UNSET:
                return _outcome(step)
            yield from_json(step.yielded)
        self._refuse(f"the recording has only the first items of\n  {shown(Question(answer.subject, answer.fields))}")

    def _refuse(self, message: str) -> NoReturn:
        self.stop.wait_for_the_limit()
        self.has_refused = True
        limit = f"\nThe recording was stopped at {counted(self.stop.rows_max, 'row')}." if self.stop.rows_max else ""
        self.stop.fail(f"{message}{limit}\nIf the connector is meant to ask for this, record again.")


def _key(subject: str, exact: Fields, varying_names: frozenset[str]) -> int:
    """Only a hash is kept, so that memory does not grow with the size of the requests."""
    return hash((subject, frozenset(exact.items()), varying_names))


def _looseness(patterns: Fields, asked: Fields) -> tuple[int, float]:
    wildcards = sum(pattern.count(varying.ANY) for pattern in patterns.values())
    return wildcards, sum(varying.distance(pattern, asked[name]) for name, pattern in patterns.items())


def _outcome(answer: Answer) -> Any:
    if answer.raised is not UNSET:
        raise from_json(answer.raised)
    return from_json(answer.returned)


async def _asynchronously(items: Iterator[Any]) -> AsyncGenerator[Any, None]:
    for item in items:
        yield item


def _encoded_again(
    headers: list[tuple[str, str]], body: bytes, method: str, is_partial: bool
) -> tuple[list[tuple[str, str]], bytes]:
    """Some connectors unzip a body themselves, so gzip and deflate come back. The length is that of the new body."""
    named = {name.lower(): value for name, value in headers}
    if method == "HEAD":
        return headers, body
    encoding, dropped = named.get("content-encoding", "").lower(), {"content-length"}
    if encoding in ("gzip", "x-gzip") and body:
        body = gzip.compress(body, compresslevel=0, mtime=0)
    elif encoding == "deflate" and body:
        body = zlib.compress(body, level=0)
    else:
        dropped.add("content-encoding")
    headers = [header for header in headers if header[0].lower() not in dropped]
    if is_partial or "content-length" in named:
        # A client that waits for one more byte meets the same end as it did when the body broke off.
        headers.append(("Content-Length", str(len(body) + 1 if is_partial else len(body))))
    return headers, body
