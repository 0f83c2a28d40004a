"""A run's declarations, under a destination's names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oplog.errors import Unloadable
from oplog.model import DELETED, ROW_ID, STRING, SYNCED, ColumnType, Declaration, SourceTable, TableName
from replay.rules.names import Names
from writers.protocol import Shape

IGNORED = (SYNCED, DELETED)


@dataclass(frozen=True)
class DeclaredTable:
    source: SourceTable
    key: tuple[str, ...]
    columns: dict[str, ColumnType]


class RunDeclarations:
    """A run's declarations, worked out once for all its commits.

    `standing` are those in force. They are the `logged` ones, unless `replay --current-schema` has replaced some.
    """

    def __init__(self, logged: Iterable[Declaration], standing: Sequence[Declaration], names: Names) -> None:
        self.logged_types = {declaration.table: declaration.columns for declaration in logged}
        self.types = {declaration.table: declaration.columns for declaration in standing}
        self.tables = declared_tables(standing, names)
        # After one commit, a declared table changes only with its own operations.
        self.are_committed = False


def declared_tables(declarations: Iterable[Declaration], names: Names) -> dict[TableName, DeclaredTable]:
    tables: dict[TableName, DeclaredTable] = {}
    for declaration in declarations:
        name = names.table(declaration.table)
        if name in tables:
            raise Unloadable(
                f"schema() declares both {str(tables[name].source)!r} and {str(declaration.table)!r}, which are one "
                f"table, {name}. Keep one declaration."
            )
        tables[name] = _renamed(declaration, names)
    return tables


def key_of(declared: DeclaredTable | None, stored: Shape | None) -> tuple[str, ...]:
    """A table that the run does not declare keeps its key. The order of a key's columns is no change."""
    key = declared.key if declared else stored.key if stored else ()
    key = key or (ROW_ID,)
    return stored.key if stored and set(stored.key) == set(key) else key


def _renamed(declaration: Declaration, names: Names) -> DeclaredTable:
    table = declaration.table
    for spellings in (declaration.key, declaration.columns):
        seen: dict[str, str] = {}
        for source in spellings:
            if (other := seen.setdefault(names.column(source), source)) != source:
                raise Unloadable(
                    f"schema() declares both {other!r} and {source!r} in table {table}, which are one column, "
                    f"{names.column(source)}. Rename one of them."
                )
    key = tuple(map(names.column, declaration.key))
    if ignored := set(key) & set(IGNORED):
        raise Unloadable(f"{ignored.pop()} cannot be in the key of table {table}, since every sync sets it.")
    columns = {names.column(source): kind for source, kind in declaration.columns.items()}
    if key in ((), (ROW_ID,)):
        columns.setdefault(ROW_ID, STRING)
    return DeclaredTable(table, key, {name: kind for name, kind in columns.items() if name not in IGNORED})
