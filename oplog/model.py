"""The small values that every package speaks in."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

RowOperation = Literal["upsert", "update", "delete"]
Naming = Literal["fivetran", "source"]
State = dict[str, Any]
PathText = str | os.PathLike[str]

SYNCED = "_fivetran_synced"
DELETED = "_fivetran_deleted"
ROW_ID = "_fivetran_id"
FILE_PATH = "_fivetran_file_path"

DEFAULT_SCHEMA = "tester"
DECIMAL_DIGITS_MAX = 38

# Everything has a bound. Past one of these, the call is refused.
ROW_BYTES_MAX = 128 << 20
FRAME_BYTES_MAX = 256 << 20
COLUMNS_MAX = 10_000
JSON_DEPTH_MAX = 200
STATE_BYTES_MAX = 10 << 20


class ColumnType(NamedTuple):
    """A column's logical type. Only DECIMAL has a precision and a scale."""

    name: str
    precision: int = 0
    scale: int = 0

    @property
    def is_decimal(self) -> bool:
        return self.name == "DECIMAL"

    def __str__(self) -> str:
        return f"DECIMAL({self.precision},{self.scale})" if self.is_decimal else self.name

    @classmethod
    def parse(cls, text: str) -> "ColumnType":
        """The inverse of `str`."""
        name, _, digits = text.rstrip(")").partition("(")
        return cls(name, *map(int, digits.split(","))) if digits else cls(name)


BOOLEAN = ColumnType("BOOLEAN")
SHORT = ColumnType("SHORT")
INT = ColumnType("INT")
LONG = ColumnType("LONG")
FLOAT = ColumnType("FLOAT")
DOUBLE = ColumnType("DOUBLE")
NAIVE_DATE = ColumnType("NAIVE_DATE")
NAIVE_DATETIME = ColumnType("NAIVE_DATETIME")
UTC_DATETIME = ColumnType("UTC_DATETIME")
STRING = ColumnType("STRING")
JSON = ColumnType("JSON")
BINARY = ColumnType("BINARY")
XML = ColumnType("XML")  # Only ever declared: its columns are STRING.


def decimal(precision: int, scale: int) -> ColumnType:
    return ColumnType("DECIMAL", precision, scale)


class SourceTable(NamedTuple):
    """A table as the connector spells it."""

    schema: str | None
    name: str

    def __str__(self) -> str:
        return self.name if self.schema is None else f"{self.schema}.{self.name}"


class TableName(NamedTuple):
    """A table as a destination spells it."""

    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


class Declaration(Struct, frozen=True):
    """What a source says of one table, in its own spelling."""

    table: SourceTable
    key: Sequence[str] = ()
    columns: Mapping[str, ColumnType] = {}


class Position(NamedTuple):
    """A checkpoint's number, and a hash of every frame up to it. Number 0 stands before the first checkpoint."""

    number: int = 0
    hash: str = ""
