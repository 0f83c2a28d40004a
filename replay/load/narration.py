"""Puts a commit into lines for the user."""

from collections.abc import Iterator

from oplog.model import DELETED, SYNCED, TableName
from oplog.words import checkpoint_range, counted
from replay.load.loader import Commit
from writers.protocol import Shape


def narrate(commit: Commit) -> Iterator[str]:
    for reshaping in commit.reshaped:
        yield from describe_reshaping(*reshaping)
    which = checkpoint_range(commit.checkpoints[0].number, commit.last.number)
    yield f"committed {which} ({counted(commit.rows, 'row')})"


def describe_reshaping(table: TableName, old: Shape | None, new: Shape) -> Iterator[str]:
    columns = {name: kind for name, kind in new.columns.items() if name not in (SYNCED, DELETED)}
    if old is None:
        listed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
        yield f"created table {table} ({listed}), key ({', '.join(new.key)})"
        return
    for name, kind in columns.items():
        if name not in old.columns:
            yield f"added column {name} {kind} to {table}"
        elif old.columns[name] != kind:
            yield f"widened column {name} of {table} from {old.columns[name]} to {kind}"
    if old.key != new.key:
        yield f"changed the key of {table} from ({', '.join(old.key)}) to ({', '.join(new.key)})"
