"""Questions about the rows in a log."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import pyarrow as pa

from oplog.api.location import log_at, project_of, state_name
from oplog.log.lines import MIDWAY
from oplog.log.reader import Log
from oplog.model import PathText
from replay.choices import choose_checkpoint
from replay.fold.workspace import Workspace
from replay.postmortem.difference import Difference, between_checkpoints
from replay.postmortem.history import Event, row_history
from replay.postmortem.operations import SCHEMA, operation_batches
from replay.postmortem.outcomes import OperationOutcome
from replay.postmortem.query import run_query
from state.project import Project
from state.scratch import scratch_folder
from writers.spool import Spool


class Operation(NamedTuple):
    """A row of `oplog.ops`. `checkpoint` is None if none followed it."""

    run: int
    checkpoint: int | None
    seq: int
    op: str
    table: str
    data: dict[str, Any]
    outcome: OperationOutcome


class LogOperations:
    """The operations that a log held when it was opened, in the order emitted."""

    def __init__(self, log: Log) -> None:
        with scratch_folder() as scratch, closing(Workspace(scratch)) as workspace:
            rows = Spool(SCHEMA, None, operation_batches(log))
            row_bytes = rows.size_bytes // max(len(rows), 1)
            ordered = workspace.rows("from ops order by c0, c2", SCHEMA, row_bytes, ops=rows.scannable())
            self._rows = Spool(SCHEMA, None, ordered)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Operation]:
        for batch in self._rows:
            for run, checkpoint, seq, op, table, data, outcome in zip(*batch.to_pydict().values(), strict=True):
                yield Operation(run, checkpoint, seq, op, table, json.loads(data), outcome)

    def to_arrow(self) -> pa.Table:
        return self._rows.to_arrow()


def open_log(*, project: PathText = ".", log: PathText | None = None) -> LogOperations:
    """The log's upserts, updates, deletes and truncates, to iterate over."""
    return LogOperations(log_at(project, log))


def history(
    table: str,
    key: Mapping[str, object],
    *,
    project: PathText = ".",
    log: PathText | None = None,
    state_file: PathText | None = None,
) -> list[Event]:
    """Every operation that touched the row with this key, with what it changed. Names are source or destination."""
    opened = log_at(project, log)
    return row_history(opened, table, key, opened.lines.head(state_name(opened, project, state_file)))


def sql(
    query: str,
    *,
    at: int | None = None,
    project: PathText = ".",
    log: PathText | None = None,
    state_file: PathText | None = None,
) -> pa.Table:
    """DuckDB SQL over the tables as they stood at checkpoint `at`, by default the head, and over `oplog.ops`.

    If their line starts midway, so that they lack earlier rows, a warning says so on standard error.
    """
    opened = log_at(project, log)
    checkpoint = choose_checkpoint(opened, at, state_name(opened, project, state_file))
    if opened.lines.line(checkpoint).midway_start:
        print(f"Warning: {MIDWAY}.", file=sys.stderr)
    return run_query(opened, query, checkpoint, project_of(opened) or Project(project))


def diff(
    first: int,
    second: int,
    *,
    limit: int = 20,
    project: PathText = ".",
    log: PathText | None = None,
    state_file: PathText | None = None,
) -> Difference:
    """Schema changes, and rows added, changed and deleted, between two checkpoints; `limit` rows of each kind."""
    opened = log_at(project, log)
    state_name(opened, project, state_file)
    return between_checkpoints(opened, first, second, limit)
