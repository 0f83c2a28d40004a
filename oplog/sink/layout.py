"""Turns a row's dict into checked cells. This is the only work that is done for each row in Python."""

from collections.abc import Mapping
from typing import Any

from oplog.model import COLUMNS_MAX, ROW_BYTES_MAX, ColumnType, RowOperation, SourceTable
from oplog.sink.cells import Cells, Head
from oplog.sink.row_compiler import Take, compile_take
from oplog.sink.values import ABSENT, CELL_BYTES, FIXED_SIZE, ROW_TOO_LARGE, Cell, Check, check_for, plain_text, size_of

# Compiling costs about as much as checking this many rows one cell at a time.
_ROWS_BEFORE_COMPILING = 60
# A row that gives at most this share of so many columns is sparse: it is kept as a dict, and costs by what it gives.
_SPARSE_SHARE_MAX = 1 / 4
_SPARSE_FROM_COLUMNS = 16
# Its lanes still have a place for every column. Charging it this part of them keeps a frame within 32 MB or so.
_SHARE_OF_LANES_CHARGED = 1 / 16


class Layout:
    """The columns that one kind of operation has given one table in this run, in the order first seen."""

    def __init__(
        self, number: int, table: SourceTable, operation: RowOperation, declared: Mapping[str, ColumnType]
    ) -> None:
        self.table = table
        self.operation = operation
        self.places: dict[str, int] = {}
        # Whatever this raises, `take_exactly` has the last word.
        self.take_quickly: Take = self._take_sparse
        self._declared = declared
        self._head, self._sparse_head = Head(number, 1), Head(number, 2, is_sparse=True)
        self._checks: dict[str, Check | None] = {}  # None if the column is undeclared.
        self._sparse_max = self._lanes_charge_bytes = 0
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
        if new_names := [name for name in given if name not in self.places]:
            self._add_columns(new_names)
        if 0 < len(given) <= self._sparse_max:
            return (self._sparse_head, given), size + CELL_BYTES * len(given) + self._lanes_charge_bytes
        cells: list[Any] = [self._head] + [ABSENT] * len(self.places)
        for name, cell in given.items():
            cells[self.places[name]] = cell
        if self._compiled_columns < len(self.places):
            self._rows_since_compiling += 1
            if self._rows_since_compiling >= _ROWS_BEFORE_COMPILING:
                self._compile()
        return cells, size + CELL_BYTES * len(self.places)

    def _take_sparse(self, row: Any) -> tuple[Cells, int]:
        if not 0 < len(row) <= self._sparse_max:
            raise LookupError
        cells, checks = {**row}, self._checks
        size = CELL_BYTES * len(cells) + self._lanes_charge_bytes
        for name, value in cells.items():
            check = checks[name]
            if value is None or (check is None and type(value) in FIXED_SIZE):
                continue
            if check is None and type(value) is str and value.isascii():
                size += len(value)
            else:
                cells[name] = cell = (check or check_for(None))(value)
                size += size_of(cell)
        return (self._sparse_head, cells), size

    def _add_columns(self, names: list[str]) -> None:
        if (count := len(self.places) + len(names)) > COLUMNS_MAX:
            raise ValueError(f"table {self.table} would pass the limit of {COLUMNS_MAX:,} columns; use a JSON column")
        for name in names:
            self.places[name] = len(self.places) + 1
            self._checks[name] = check_for(self._declared[name]) if name in self._declared else None
        self._head = Head(self._head.layout, 1 + count)
        if count >= _SPARSE_FROM_COLUMNS:
            self._sparse_max = int(_SPARSE_SHARE_MAX * count)
            self._lanes_charge_bytes = int(_SHARE_OF_LANES_CHARGED * CELL_BYTES * count)

    def _compile(self) -> None:
        types = {name: self._declared.get(name) for name in self.places}
        self.take_quickly = compile_take(self._head, types, self._sparse_max, self._take_sparse)
        self._compiled_columns, self._rows_since_compiling = len(self.places), 0

    def _check(self, name: Any, value: Any) -> Cell:
        declared = self._declared.get(name.decode(errors="replace") if isinstance(name, bytes) else name)
        try:
            return check_for(declared)(value)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            error.args = (f"column {name!r} of table {self.table} ({declared or 'undeclared'}): {error}",)
            vars(error)["column"] = str(name)
            raise


def _column_name(name: object) -> str:
    if isinstance(name, bytes):
        return name.decode()
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be a str, not {type(name).__name__}")
    return plain_text(name)
