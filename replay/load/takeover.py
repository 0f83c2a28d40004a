"""A local destination that another tool has filled, such as the warehouse of `fivetran debug`."""

from contextlib import suppress

from oplog.errors import OplogError, Unloadable
from oplog.model import ROW_ID, SYNCED, Naming, SourceTable, TableName
from oplog.words import listed
from replay.load.offers import RESYNC
from replay.rules.names import Names
from writers.destination import Destination
from writers.protocol import Contents, Shape, Writer


class Takeover:
    """It has no tables once any log has written to the destination, and none for a shared one.

    A shared destination may well hold the tables of other connectors, which say nothing about this one.
    """

    def __init__(self, destination: Destination, writer: Writer, contents: Contents) -> None:
        self._writer = writer
        self._shapes = {} if destination.is_shared or contents.naming else _synced_tables(writer, contents)

    @property
    def naming(self) -> Naming | None:
        """`source` if some name is not one that renaming gives. Otherwise the tables do not tell."""
        names = Names("fivetran", self._writer.default_schema)
        is_renamed = all(_is_renamed(table, shape, names) for table, shape in self._shapes.items())
        return None if is_renamed else "source"

    def refuse_keyless_rows(self, label: str) -> None:
        """Their ids are another tool's hashes, so a row that is sent again would be added beside the old one."""
        keyless = (table for table, shape in self._shapes.items() if ROW_ID in (shape.key or shape.columns))
        if filled := [table for table in keyless if any(map(len, self._writer.read(table)))]:
            raise OplogError(
                f"another tool put rows with no key in {listed(filled)} of {label}. oplog gives such rows other ids, "
                f"so one that is sent again would be there twice. Nothing was changed. To go on, {RESYNC}. If the "
                "source no longer has those rows, move them to another file instead."
            )


def _synced_tables(writer: Writer, contents: Contents) -> dict[TableName, Shape]:
    """A copy that the user made of a table has no key, so where some have keys, only those count."""
    shapes = {}
    for table in sorted(contents.tables - contents.unreadable.keys()):
        with suppress(Unloadable):  # It has a type that no connector's table has.
            if (shape := writer.shape(table)) and SYNCED in shape.columns:
                shapes[table] = shape
    return {table: shape for table, shape in shapes.items() if shape.key} or shapes


def _is_renamed(table: TableName, shape: Shape, names: Names) -> bool:
    return (
        table.schema.startswith(names.default_schema)
        and names.table(SourceTable(None, table.name)).name == table.name
        and all(names.column(column) == column for column in shape.columns)
    )
