"""Finds the table or checkpoint that a user names, or says which there are."""

from collections.abc import Collection

from oplog.errors import OplogError, Unloadable
from oplog.log import lanes
from oplog.log.format import Kind
from oplog.log.reader import Cursor, Log
from oplog.log.records import RunStarted
from oplog.model import Naming, SourceTable, TableName
from replay.rules.names import Names

_LISTED_MAX = 50


def logged_naming(log: Log) -> Naming:
    return log.ledger.run.naming if log.ledger.run else "fivetran"


def source_tables(log: Log) -> set[SourceTable]:
    """Every table that was declared or written."""
    tables = set()
    for frame, record in Cursor(log, log.first_segment, with_tail=True):
        if frame.header.kind == Kind.ROWS:
            tables.add(lanes.subject_of(frame.payload())[0])
        elif isinstance(record, RunStarted):
            tables.update(declaration.table for declaration in record.declarations)
    return tables


def choose_table(text: str, sources: Collection[SourceTable], names: Names) -> TableName:
    """By its source or destination name, with its schema or, if that leaves no doubt, without."""
    tables = {}
    for source in sources:
        try:
            tables[source] = names.table(source)
        except Unloadable:
            continue
    for spelling in (lambda s, t: str(t), lambda s, t: str(s), lambda s, t: t.name, lambda s, t: s.name):
        found = {table for source, table in tables.items() if spelling(source, table) == text}
        if len(found) > 1:
            raise OplogError(f"{text!r} could be {listed(found)}. Name its schema too.")
        if found:
            return found.pop()
    raise OplogError(f"there is no table {text!r} in the log. The tables are: {listed(set(tables.values()))}.")


def choose_checkpoint(log: Log, number: int | None) -> int:
    """By default the last. 0 stands before the first."""
    last = log.ledger.position.number
    if number is not None and not 0 <= number <= last:
        valid = f"The checkpoints are {log.pruned_to + 1} to {last}" if last > log.pruned_to else "The log has none"
        raise OplogError(f"there is no checkpoint {number}. {valid}; see `oplog log`.")
    return last if number is None else number


def require_unpruned(log: Log, after: int = 0) -> None:
    if after < log.last_pruned_change:
        raise OplogError(
            f"that needs checkpoints {after + 1} to {log.pruned_to}, which were pruned from the log. Only a "
            "destination that has them can go on; to start again, empty the state file and run the connector."
        )


def listed(choices: Collection[object]) -> str:
    texts = sorted(map(str, choices))
    if len(texts) > _LISTED_MAX:
        texts = [*texts[:_LISTED_MAX], "..."]
    return ", ".join(texts) or "none"
