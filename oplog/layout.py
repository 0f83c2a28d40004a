"""Turns a row's dict into a tuple of checked cells. This is the only work that is done for each row in Python."""

from collections.abc import Mapping
from typing import Any, NoReturn

from oplog.limits import COLUMNS_MAX, ROW_BYTES_MAX
from oplog.model import ColumnType, RowOperation, SourceTable
from oplog.row_compiler import Cells, Take, compile_take
from oplog.values import ABSENT, CELL_BYTES, ROW_TOO_LARGE, Cell, check_for, plain_text, size_of

# Compiling costs about as much as checking this many rows one cell at a time.
_ROWS_BEFORE_COMPILING = 60


class Layout:
    """The columns that one kind of operation has given one table in this run, in the order first seen."""

    def __init__(
        self, number: int, table: SourceTable, operation: RowOperation, declared: Mapping[str, ColumnType]
    ) -> None:
        self.number = number
        self.table = table
        self.operation = operation
        self.places: dict[str, int] = {}
        # Whatever this raises, `take_exactly` has the last word.
        self.take_quickly: Take = _not_compiled
        self._declared = declared
        self._compiled_columns = 0
        self._rows_since_compiling = 0

    @property
    def columns(self) -> dict[str, bool]:
        """Whether each is declared. Another thread may be adding one."""
        return {name: name in self._declared for name in list(self.places)}

    def take_exactly(self, row: Mapping[Any, Any]) -> tuple[Cells, int]:
        """Checks one cell at a time, and takes on new columns. A refused row changes nothing."""
        checked, size = [], 0
        for name, value in row.items():
            checked.append((name, cell := None if value is None else self._check(name, value)))
            if (size := size + size_of(cell)) >= ROW_BYTES_MAX:
                raise ValueError(f"a row of table {self.table} {ROW_TOO_LARGE}")
        given = {_column_name(name): cell for name, cell in checked}
        new_names = [name for name in given if name not in self.places]
        if len(self.places) + len(new_names) > COLUMNS_MAX:
            raise ValueError(f"table {self.table} would pass the limit of {COLUMNS_MAX:,} columns; use a JSON column")
        for name in new_names:
            self.places[name] = len(self.places) + 1
        cells: list[Any] = [self.number] + [ABSENT] * len(self.places)
        for name, cell in given.items():
            cells[self.places[name]] = cell
        if self._compiled_columns < len(self.places):
            self._rows_since_compiling += 1
            if self._rows_since_compiling >= _ROWS_BEFORE_COMPILING:
                self.take_quickly = compile_take(self.number, {name: self._declared.get(name) for name in self.places})
                self._compiled_columns, self._rows_since_compiling = len(self.places), 0
        return tuple(cells), size + CELL_BYTES * len(self.places)

    def _check(self, name: Any, value: Any) -> Cell:
        declared = self._declared.get(name.decode(errors="replace") if isinstance(name, bytes) else name)
        try:
            return check_for(declared)(value)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            error.args = (f"column {name!r} of table {self.table} ({declared or 'undeclared'}): {error}",)
            vars(error)["column"] = str(name)
            raise


def _not_compiled(row: Any) -> NoReturn:
    raise LookupError


def _column_name(name: object) -> str:
    if isinstance(name, bytes):
        return name.decode()
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be a str, not {type(name).__name__}")
    return plain_text(name)
