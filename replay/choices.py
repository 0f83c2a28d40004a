"""Finds the table or checkpoint that a user names, or says which there are."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from oplog.errors import OplogError, Unloadable
from oplog.log.format import Kind
from oplog.log.reader import Cursor, Log
from oplog.log.records import Opening
from oplog.model import Naming, SourceTable, TableName
from oplog.words import listed
from replay.rules.names import Names

if TYPE_CHECKING:
    from writers.protocol import Contents


def logged_naming(log: Log, number: int) -> Naming:
    """That of the run that made this checkpoint."""
    span = log.lines.span_of(number) or (log.lines.spans[-1] if log.lines.spans else None)
    return span.naming if span else "fivetran"


def choose_naming(
    contents: "Contents", asked: Naming | None, default: Naming, say: Callable[[str, str], None]
) -> Naming:
    if contents.naming and asked and asked != contents.naming:
        say("WARNING", f"ignoring naming {asked!r}: this destination keeps its first naming, {contents.naming!r}")
    return contents.naming or asked or default


def source_tables(log: Log) -> set[SourceTable]:
    """Every table that was declared or written."""
    from oplog.log import lanes  # It needs Arrow, which questions about runs do without.

    tables = set()
    for frame, record in Cursor(log, log.first_segment, with_tail=True):
        if frame.header.kind == Kind.ROWS:
            tables.add(lanes.subject_of(frame.payload())[0])
        elif isinstance(record, Opening):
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


def choose_checkpoint(log: Log, number: int | None, state_file: str | None = None) -> int:
    """By default the head: where the state file is, or the last run's. 0 stands before the first."""
    lines, last = log.lines, log.ledger.position.number
    if state_file is not None and state_file not in (used := {span.state_file for span in lines.spans} - {""}):
        raise OplogError(f"no run in this log used the state file {state_file}. Its runs used: {listed(used)}.")
    if number is None:
        return lines.head(state_file)
    if number and not lines.span_of(number):
        valid = f"The checkpoints are 1 to {last}" if last else "The log has none"
        cause = "was lost in a repair" if 0 < number <= last else None
        raise OplogError(
            f"checkpoint {number} {cause}." if cause else f"there is no checkpoint {number}. {valid}; see `oplog log`."
        )
    return number
