"""Compares a destination with a fresh replay of the log, up to the destination's own position."""

from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec

from oplog.errors import OplogError
from oplog.log.ledger import built_after, standing_after
from oplog.log.reader import Cursor, Log
from oplog.log.records import RunStarted
from oplog.model import TableName
from replay.choices import logged_naming
from replay.fold.workspace import Workspace
from replay.load.known import label_of
from replay.load.loader import LoadOptions
from replay.load.recovery import check_position
from replay.postmortem.comparison import TableDifference, compare_rows
from replay.postmortem.snapshot import snapshot
from state.scratch import scratch_folder
from writers.destination import Destination
from writers.protocol import Shape, Writer
from writers.spool import Spool

_ROWS_SHOWN = 5


class Audit(msgspec.Struct):
    """In `differences`, an added row is one that only the destination has, and a deleted row one that it lacks."""

    destination: str
    checkpoint: int
    behind: int
    differences: list[TableDifference]


def audit(log: Log, destination: Destination) -> Audit:
    label = label_of(destination, log)
    with scratch_folder() as scratch, closing(destination.open(log.id, scratch, read_only=True)) as writer:
        contents = writer.contents()
        check_position(log, contents, label)
        if contents.replay_options:
            raise OplogError(f"{label} was filled with {contents.replay_options}, so it differs from a plain replay.")
        number = contents.position.number
        if not number and log.ledger.last_change:
            raise OplogError(f"{label} has no checkpoint of this log. Fill it with `oplog replay`.")
        options = LoadOptions(contents.naming or logged_naming(log), True, default_schema=writer.default_schema)

        def differences_after(skipped: int) -> list[TableDifference]:
            with snapshot(log, options) as rebuilt, closing(Workspace(scratch)) as workspace:
                rebuilt.advance(number, skipped)
                tables = rebuilt.tables().items()
                return [d for table, expected in tables for d in _compare(workspace, writer, table, *expected)]

        likeliest, *others = _possible_starts(log, label, number)
        differences = differences_after(likeliest)
        for start in others:
            with suppress(OplogError):
                differences = differences and min(differences, differences_after(start), key=_size)
        return Audit(label, number, standing_after(log.ledger, number), differences)


def _possible_starts(log: Log, label: str, checkpoint: int) -> list[int]:
    """A destination does not record whether it was filled from a run that skipped, a fresh start, or the beginning."""
    runs = (record for _, record in Cursor(log, log.first_segment) if isinstance(record, RunStarted))
    skips = [run.skips_to for run in runs if run.destination == label and run.skips_to < checkpoint]
    return sorted({max(skips, default=0), built_after(log.ledger, checkpoint), 0}, reverse=True)


def _size(differences: list[TableDifference]) -> int:
    return sum(table.size for table in differences)


def _compare(
    workspace: Workspace, writer: Writer, table: TableName, shape: Shape, expected: Spool
) -> Iterator[TableDifference]:
    found, difference = writer.shape(table), TableDifference(str(table), [])
    if found is None:
        difference.schema_changes.append("the table is missing")
    elif found.columns != shape.columns or set(found.key) != set(shape.key):
        difference.schema_changes += [
            f"column {name} is {found.columns.get(name, 'missing')}, not {shape.columns.get(name, 'absent')}"
            for name in {**shape.columns, **found.columns}
            if found.columns.get(name) != shape.columns.get(name)
        ] or [f"the key is ({', '.join(found.key)}), not ({', '.join(shape.key)})"]
    else:
        in_order = (batch.select(list(shape.columns)) for batch in writer.read(table))
        rows = Spool(shape.arrow_schema, workspace.scratch, in_order)
        compare_rows(workspace, difference, shape, expected, rows, _ROWS_SHOWN, is_exact=True)
        if len(rows) != len(expected) + difference.added - difference.deleted:
            difference.schema_changes.append("some keys are there more than once")
    if difference.size:
        yield difference
