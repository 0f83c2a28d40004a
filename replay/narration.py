"""Puts a commit into lines for the user."""

from collections.abc import Iterator

from oplog.model import DELETED, SYNCED
from replay.loader import Commit


def narrate(commit: Commit) -> Iterator[str]:
    for table, old, new in commit.reshaped:
        columns = {name: kind for name, kind in new.columns.items() if name not in (SYNCED, DELETED)}
        if old is None:
            listed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
            yield f"created table {table} ({listed}), key ({', '.join(new.key)})"
            continue
        for name, kind in columns.items():
            if name not in old.columns:
                yield f"added column {name} {kind} to {table}"
            elif old.columns[name] != kind:
                yield f"widened column {name} of {table} from {old.columns[name]} to {kind}"
        if old.key != new.key:
            yield f"changed the key of {table} from ({', '.join(old.key)}) to ({', '.join(new.key)})"
    first, last = commit.checkpoints[0].number, commit.last.number
    which = f"checkpoint {last}" if first == last else f"checkpoints {first} to {last}"
    yield f"committed {which} ({commit.rows:,} row{'s' * (commit.rows != 1)})"
