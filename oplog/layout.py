"""Turns a row's dict into a tuple of checked cells. This is the only work that is done for each row in Python."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from oplog.limits import COLUMNS_MAX, ROW_BYTES_MAX
from oplog.model import ColumnType, RowOperation, SourceTable
from oplog.values import PLAIN_TEXT, Cell, check_for, plain_text


class Absent(msgspec.Struct, array_like=True):
    """The cell of a column that a row leaves out, which is not the same as None."""


ABSENT = Absent()

# A layout's number, then a cell for each column that it had when the row came.
Cells = tuple[Any, ...]

# Packing a row measures it and finds lone surrogates, in one call.
pack = msgspec.msgpack.Encoder().encode

# Compiling costs about as much as checking this many rows one cell at a time.
_ROWS_BEFORE_COMPILING = 60

# When a value is its own cell already.
_IS_READY: dict[str | None, str] = {
    None: "type({v}) in scalars",
    "BOOLEAN": "type({v}) is bool",
    "SHORT": "type({v}) is int and -0x8000_0000 <= {v} <= 0x7FFF_FFFF",
    "INT": "type({v}) is int and -0x8000_0000 <= {v} <= 0x7FFF_FFFF",
    "LONG": "type({v}) is int and -0x8000_0000_0000_0000 <= {v} <= 0x7FFF_FFFF_FFFF_FFFF",
    "FLOAT": "type({v}) is float",
    "DOUBLE": "type({v}) is float",
    "STRING": "type({v}) is str",
    "XML": "type({v}) is str",
    **{name: f"type({{v}}) is str and {name}({{v}})" for name in PLAIN_TEXT},
}


class Layout:
    """The columns that one kind of operation has given one table in this run, in the order first seen."""

    def __init__(
        self, number: int, table: SourceTable, operation: RowOperation, declared: Mapping[str, ColumnType]
    ) -> None:
        self.number = number
        self.table = table
        self.operation = operation
        self.places: dict[str, int] = {}
        # Raises anything at all for a row that it cannot take; `take_exactly` then has the last word.
        self.take_quickly: Callable[[Any], Cells] = _not_compiled
        self._declared = declared
        self._compiled_columns = 0
        self._rows_since_compiling = 0

    def take_exactly(self, row: Mapping[Any, Any]) -> Cells:
        """Checks one cell at a time, and takes on new columns. A refused row changes nothing."""
        checked = [(name, None if value is None else self._check(name, value)) for name, value in row.items()]
        given = {_column_name(name): cell for name, cell in checked}
        new_names = [name for name in given if name not in self.places]
        if len(self.places) + len(new_names) > COLUMNS_MAX:
            raise ValueError(f"table {self.table} would pass the limit of {COLUMNS_MAX:,} columns; use a JSON column")
        if sum(len(pack(cell)) for cell in given.values()) > ROW_BYTES_MAX:
            raise ValueError(f"a row of {self.table} {_TOO_LARGE}")
        for name in new_names:
            self.places[name] = len(self.places) + 1
        cells: list[Any] = [self.number] + [ABSENT] * len(self.places)
        for name, cell in given.items():
            cells[self.places[name]] = cell
        if self._compiled_columns < len(self.places):
            self._rows_since_compiling += 1
            if self._rows_since_compiling >= _ROWS_BEFORE_COMPILING:
                self._compile()
        return tuple(cells)

    def _check(self, name: Any, value: Any) -> Cell:
        declared = self._declared.get(name.decode() if isinstance(name, bytes) else name)
        try:
            if isinstance(value, str | bytes | bytearray) and len(value) > ROW_BYTES_MAX:
                raise ValueError(f"the value {_TOO_LARGE}")
            if declared and declared.name in PLAIN_TEXT and type(value) is str and PLAIN_TEXT[declared.name](value):
                return value
            return check_for(declared)(value)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            error.args = (f"column {name!r} of table {self.table} ({declared or 'undeclared'}): {error}",)
            vars(error)["column"] = str(name)
            raise

    def _compile(self) -> None:
        """Writes the checks out as straight-line code, as `dataclasses` does. No user's text enters the source."""
        scope: dict[str, Any] = {
            "blank": dict.fromkeys(self.places, ABSENT),
            "absent": ABSENT,
            "scalars": frozenset({str, int, float, bool, type(None), Absent}),
            **PLAIN_TEXT,
        }
        values = [f"v{place}" for place in self.places.values()]
        lines = ["def take(row):", f"  {', '.join(values)}, = (blank | row).values()"]
        for name, value in zip(self.places, values, strict=True):
            declared = self._declared.get(name)
            scope[f"check_{value}"] = check_for(declared)
            is_ready = _IS_READY.get(declared.name if declared else None, "False").format(v=value)
            lines.append(f"  if not ({is_ready} or {value} is None or {value} is absent):")
            lines.append(f"    {value} = check_{value}({value})")
        lines.append(f"  return {self.number}, {', '.join(values)}")
        exec(compile("\n".join(lines), "<oplog layout>", "exec"), scope)
        self.take_quickly = scope["take"]
        self._compiled_columns = len(self.places)
        self._rows_since_compiling = 0


_TOO_LARGE = f"is past the limit of {ROW_BYTES_MAX >> 20} MB a row; send it as a file upload"


def _not_compiled(row: Any) -> Cells:
    raise LookupError


def _column_name(name: object) -> str:
    if isinstance(name, bytes):
        return name.decode()
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be a str, not {type(name).__name__}")
    return plain_text(name)
