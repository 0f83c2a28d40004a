"""The values that the official SDK builds and hands over. Their names and fields are those that its code uses."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from oplog.model import RowOperation

# The first byte of each encoded cell.
CELL_NULL, CELL_SCALAR, CELL_JSON, CELL_BINARY, CELL_FLOAT, CELL_DOUBLE = range(6)

DataType = Enum(
    "DataType",
    "BOOLEAN SHORT INT LONG FLOAT DOUBLE DECIMAL "
    "NAIVE_DATE NAIVE_TIME NAIVE_DATETIME UTC_DATETIME BINARY XML STRING JSON",
)


class RecordType:
    UPSERT, UPDATE, DELETE = "upsert", "update", "delete"


@dataclass
class DecimalParams:
    precision: int = 0
    scale: int = 0


@dataclass
class Column:
    name: str
    type: DataType | None = None
    primary_key: bool = False
    decimal: DecimalParams | None = None


@dataclass
class Table:
    name: str
    schema: str | None = None
    columns: list[Column] = field(default_factory=list)


class Record(NamedTuple):
    table: str
    type: RowOperation
    cells: dict[str, bytes]
    schema: str | None


class Truncate(NamedTuple):
    table: str
    schema: str | None
    deferred: bool


class FileChunk(NamedTuple):
    table: str
    path: str
    data: bytes
    is_last: bool
    expected_bytes: int | None
    schema: str | None


class Checkpoint(NamedTuple):
    state_json: str


class Warning(NamedTuple):
    message: str  # A JSON object.


class Task(NamedTuple):
    """An error that the connector reports."""

    message: str  # A JSON object.
