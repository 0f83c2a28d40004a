"""What changed between two checkpoints."""

from contextlib import closing

import msgspec

from oplog.log.reader import Log
from oplog.model import TableName
from replay.choices import choose_checkpoint, logged_naming
from replay.fold.stored import reshaped
from replay.fold.workspace import Workspace
from replay.load.loader import LoadOptions
from replay.load.narration import describe_reshaping
from replay.load.scratch import scratch_tables
from replay.postmortem.comparison import TableDifference, compare_rows
from state.scratch import scratch_folder
from writers.protocol import StoredTable
from writers.spool import Spool


class Difference(msgspec.Struct):
    first: int
    second: int
    tables: list[TableDifference]


def between_checkpoints(log: Log, first: int, second: int, limit: int) -> Difference:
    first, second = choose_checkpoint(log, first), choose_checkpoint(log, second)
    options = LoadOptions(logged_naming(log, second or first))

    def tables_at(number: int) -> dict[TableName, StoredTable]:
        with scratch_tables(log, number, options, scratch) as folded:
            return folded.tables()

    later = log.lines.line(second)
    is_made_anew = first not in later or any(part.span.kind == "redeclaration" for part in later.after(first).parts)
    with scratch_folder() as scratch, closing(Workspace(scratch)) as workspace:
        before, after = tables_at(first), tables_at(second)
        differences = (
            _difference(workspace, name, before.get(name), after.get(name), is_made_anew, limit)
            for name in sorted(before.keys() | after.keys())
        )
        return Difference(first, second, [difference for difference in differences if difference.size])


def _difference(
    workspace: Workspace,
    name: TableName,
    old: StoredTable | None,
    new: StoredTable | None,
    is_made_anew: bool,
    limit: int,
) -> TableDifference:
    difference = TableDifference(str(name), [])
    if old and is_made_anew and not (new and _came_back_alike(old, new)):
        difference.schema_changes.append(f"dropped table {name}")
        compare_rows(workspace, difference, old.shape, old.rows, Spool(old.shape.arrow_schema, None), limit)
        old = None
    if new:
        difference.schema_changes += describe_reshaping(name, old.shape if old else None, new.shape)
        # In the later types, so that widening alone changes no row.
        widened = (reshaped(batch, old.shape, new.shape) for batch in old.rows) if old else ()
        earlier = Spool(new.shape.arrow_schema, workspace.scratch, widened)
        compare_rows(workspace, difference, new.shape, earlier, new.rows, limit)
    return difference


def _came_back_alike(old: StoredTable, new: StoredTable) -> bool:
    return set(old.shape.key) == set(new.shape.key) and old.shape.columns.items() <= new.shape.columns.items()
