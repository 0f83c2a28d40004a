"""The rule by which a commit makes tables a log's own, and finds that they have rows from elsewhere."""

from collections.abc import Callable
from dataclasses import replace

from oplog.errors import Conflict
from oplog.model import TableName
from writers.protocol import ChangeSet, Contents


def contents_after(before: Contents, changes: ChangeSet, has_rows: Callable[[TableName], bool]) -> Contents:
    """For a destination that commits all its tables at once. Ask before any table is changed.

    Raises `Conflict` unless the destination is where the change set expects it.
    """
    if before.position != changes.previous:
        raise Conflict(f"the destination is no longer at checkpoint {changes.previous.number}")
    changed = {change.table for change in changes.tables}
    taken_over = {table for table in (changed - before.own) & before.tables if has_rows(table)}
    mixed = before.mixed | taken_over | (changes.adopted & before.tables)
    return replace(
        before,
        position=changes.position,
        naming=changes.naming,
        replay_options=changes.replay_options,
        tables=(before.tables | changed) - changes.dropped,
        own=(before.own | changed | mixed) - changes.dropped,
        mixed=mixed - changes.dropped,
    )
