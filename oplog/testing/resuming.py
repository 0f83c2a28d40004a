"""The parts of the check that a connector resumes from every checkpoint."""

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from oplog.model import SYNCED, Declaration, State
from oplog.sink.source import Source
from oplog.words import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from oplog.sink.sink import Sink


class FailingAfter:
    """A source that fails, whatever it catches, as soon as it has made so many checkpoints."""

    def __init__(self, source: Source, checkpoints: int) -> None:
        self._source = source
        self._checkpoints = checkpoints

    def schema(self, configuration: dict[str, str]) -> Sequence[Declaration]:
        return self._source.schema(configuration)

    def update(self, configuration: dict[str, str], state: State, sink: "Sink") -> None:
        self._source.update(configuration, state, cast("Sink", _FailingSink(sink, self._checkpoints)))


class _FailingSink:
    def __init__(self, sink: "Sink", checkpoints: int) -> None:
        self._sink = sink
        self._left = checkpoints
        self._lock = threading.Lock()

    def checkpoint(self, state: State) -> None:
        with self._lock:
            self._sink.checkpoint(state)
            self._left -= 1
            if not self._left:
                self._sink.error("failed on purpose, to check that the sync resumes")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sink, name)


def first_difference(
    expected: Mapping[str, "pa.Table"], found: Mapping[str, "pa.Table"], varying: Mapping[str, Sequence[str]]
) -> str | None:
    """`varying` has the columns of each table that are not compared."""
    if expected.keys() != found.keys():
        return f"the tables are {sorted(found)}, not {sorted(expected)}"
    for name in expected:
        wanted, got = (_rows(side[name], varying.get(name, ())) for side in (expected, found))
        for problem, rows in (("lacks", wanted - got), ("has a surplus of", got - wanted)):
            if rows:
                return f"{name} {problem} {counted(len(rows), 'row')}, such as {dict(min(rows, key=repr))}"
    return None


def _rows(table: "pa.Table", ignored: Sequence[str]) -> set[tuple[tuple[str, Any], ...]]:
    compared = table.select([name for name in table.column_names if name != SYNCED and name not in ignored])
    return {tuple(sorted(row.items())) for row in compared.to_pylist()}
