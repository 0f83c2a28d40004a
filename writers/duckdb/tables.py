"""The tables of an open DuckDB file: their shapes, and the SQL that reads and changes them."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.errors import Unloadable
from oplog.model import ColumnType, TableName
from writers import sql
from writers.protocol import Shape, TableChange
from writers.spool import Spool
from writers.sql import identifier, literal

# Names always have three parts, or a schema that is named like the database would be ambiguous.
DATABASE = "destination"
OWN_SCHEMA = "_oplog"

_SQL_TYPES = {
    model.BOOLEAN: "BOOLEAN",
    model.SHORT: "SMALLINT",
    model.INT: "INTEGER",
    model.LONG: "BIGINT",
    model.FLOAT: "FLOAT",
    model.DOUBLE: "DOUBLE",
    model.NAIVE_DATE: "DATE",
    model.NAIVE_DATETIME: "TIMESTAMP",
    model.UTC_DATETIME: "TIMESTAMP WITH TIME ZONE",
    model.STRING: "VARCHAR",
    model.JSON: "JSON",
    model.BINARY: "BLOB",
}
_LOGICAL_TYPES = {name: kind for kind, name in _SQL_TYPES.items()}
# From this many rows, indexing the key after the insert beats indexing it row by row.
_KEY_AFTERWARDS_ROWS_MIN = 50_000
# Each time DuckDB empties its write-ahead log, it writes every table's last row group anew, at up to 1 MB a column.
# So that log may grow to about as much, between DuckDB's own default and what we can spare of memory.
_WAL_MEGABYTES_MIN, _WAL_MEGABYTES_MAX = 16, 256


def qualified(table: TableName) -> str:
    return identifier(DATABASE, *table)


def check_names(change: TableChange) -> None:
    if change.table.schema.lower() == OWN_SCHEMA:
        raise Unloadable(f"the schema {OWN_SCHEMA} is where oplog keeps positions. Use another.")
    if any("\0" in name for name in (*change.table, *change.shape.columns)):
        raise Unloadable(f"DuckDB cannot have NUL in a name, as in table {str(change.table)!r}. Rename it.")


class Tables:
    """DuckDB locks the file, so what we have read or written of its catalog stays true while it is open."""

    def __init__(self, connection: sql.Connection, is_new: bool) -> None:
        self.connection = connection
        query = f"select schema_name, table_name from duckdb_tables() where database_name = '{DATABASE}'"
        self.names = frozenset(() if is_new else map(TableName._make, connection.execute(query).fetchall()))
        self._shapes: dict[TableName, Shape] = {}
        self._written_columns: dict[TableName, int] = {}
        self._highest_keys: dict[TableName, int | None] = {}

    def shape(self, table: TableName) -> Shape | None:
        if table in self.names and table not in self._shapes:
            query = f"select name, type, pk from pragma_table_info({literal(qualified(table))})"
            columns = self.connection.execute(query).fetchall()
            types = {name: _logical_type(table, name, sql_type) for name, sql_type, _ in columns}
            self._shapes[table] = Shape(types, tuple(name for name, _, is_key in columns if is_key))
        return self._shapes.get(table)

    def read(self, table: TableName, keys: Spool | None) -> Iterator[pa.RecordBatch]:
        shape = self.shape(table)
        assert shape
        query = f"select stored.* from {qualified(table)} as stored"
        if keys is None:
            yield from sql.batches(self.connection, query, shape.arrow_schema)
            return
        with sql.registered(self.connection, keys=keys.scannable(shape.key)):
            yield from sql.batches(self.connection, f"{query} where {_has_one_of_keys(shape)}", shape.arrow_schema)

    def has_rows(self, table: TableName) -> bool:
        return bool(self.connection.execute(f"select 1 from {qualified(table)} limit 1").fetchall())

    def drop(self, table: TableName) -> None:
        self.connection.execute(f"drop table if exists {qualified(table)}")
        self.names -= {table}
        self._shapes.pop(table, None)

    def apply(self, change: TableChange) -> None:
        table, new = change.table, change.shape
        old = self.shape(table)
        if old is None or change.replaces_all:
            self._create(change, exists=old is not None)
        else:
            self._alter(table, old, new)
            if change.rows:
                if not self._is_past_the_end(change):
                    self._delete(change)
                self._insert(change)
        self.names |= {table}
        self._shapes[table] = new
        self._size_the_wal(table, len(new.columns))

    def _size_the_wal(self, table: TableName, columns: int) -> None:
        if self._written_columns.get(table) != columns:
            self._written_columns[table] = columns
            if (megabytes := min(sum(self._written_columns.values()), _WAL_MEGABYTES_MAX)) > _WAL_MEGABYTES_MIN:
                self.connection.execute(f"set checkpoint_threshold = '{megabytes}MiB'")

    def _is_past_the_end(self, change: TableChange) -> bool:
        """Whether every key is above all stored ones, as new rows' ids mostly are. Then there is nothing to delete."""
        table, first = change.table, change.shape.key[0]
        if change.shape.columns[first] not in (model.SHORT, model.INT, model.LONG):
            return False
        if table not in self._highest_keys:
            query = f"select max({identifier(first)}) from {qualified(table)}"
            [(self._highest_keys[table],)] = self.connection.execute(query).fetchall()
        stored = self._highest_keys[table]
        ends = [end for batch in change.rows for end in pc.min_max(batch[first]).as_py().values()]
        low, high = min(ends), max(ends)
        self._highest_keys[table] = high if stored is None else max(stored, high)
        return stored is None or low > stored

    def _delete(self, change: TableChange) -> None:
        with sql.registered(self.connection, keys=change.rows.scannable(change.shape.key)):
            self.connection.execute(
                f"delete from {qualified(change.table)} as stored where {_has_one_of_keys(change.shape)}"
            )

    def _create(self, change: TableChange, exists: bool) -> None:
        name, shape = qualified(change.table), change.shape
        self._highest_keys.pop(change.table, None)
        is_bulk = len(change.rows) >= _KEY_AFTERWARDS_ROWS_MIN
        columns = ", ".join(f"{identifier(column)} {_sql_type(kind)}" for column, kind in shape.columns.items())
        schema = identifier(DATABASE, change.table.schema)
        self.connection.execute(f"drop table {name}" if exists else f"create schema if not exists {schema}")
        self.connection.execute(f"create table {name} ({columns}{'' if is_bulk else f', {_primary_key(shape)}'})")
        if is_bulk:
            self.connection.execute("set preserve_insertion_order = false")  # So that every core can insert.
            self._insert(change)
            self.connection.execute(f"reset preserve_insertion_order; alter table {name} add {_primary_key(shape)}")
        elif change.rows:
            self._insert(change)

    def _alter(self, table: TableName, old: Shape, new: Shape) -> None:
        name = qualified(table)
        if any(old.columns[column] != new.columns[column] for column in new.key):
            # DuckDB cannot alter an indexed column, so the table is made anew.
            copy = qualified(TableName(OWN_SCHEMA, "copy"))
            self.connection.execute(f"create table {copy} as from {name}")
            self._create(TableChange(table, new, Spool(new.arrow_schema, None)), exists=True)
            self.connection.execute(f"insert into {name} by name from {copy}; drop table {copy}")
            return
        for column, kind in new.columns.items():
            if column not in old.columns:
                self.connection.execute(f"alter table {name} add column {identifier(column)} {_sql_type(kind)}")
            elif old.columns[column] != kind:
                self.connection.execute(f"alter table {name} alter {identifier(column)} type {_sql_type(kind)}")

    def _insert(self, change: TableChange) -> None:
        with sql.registered(self.connection, changed=change.rows.scannable()):
            self.connection.execute(f"insert into {qualified(change.table)} from changed")


def _has_one_of_keys(shape: Shape) -> str:
    equal = (f"keys.c{place} = stored.{identifier(name)}" for place, name in enumerate(shape.key))
    return f"exists (from keys where {' and '.join(equal)})"


def _primary_key(shape: Shape) -> str:
    return f"primary key ({', '.join(map(identifier, shape.key))})"


def _sql_type(kind: ColumnType) -> str:
    return str(kind) if kind.is_decimal else _SQL_TYPES[kind]


def _logical_type(table: TableName, column: str, sql_type: str) -> ColumnType:
    if sql_type.startswith("DECIMAL(") and sql_type.endswith(")"):
        return ColumnType.parse(sql_type)
    if sql_type not in _LOGICAL_TYPES:
        raise Unloadable(
            f"cannot merge into table {table}: its column {column!r} is {sql_type}, which is no connector's type. "
            "Drop or rename that table."
        )
    return _LOGICAL_TYPES[sql_type]
