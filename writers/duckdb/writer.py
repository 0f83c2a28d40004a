"""Commits a change set to a DuckDB file, in one transaction with its position."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from oplog.disk import Disk
from oplog.errors import Conflict, OplogError, Unavailable, Unloadable
from oplog.model import DEFAULT_SCHEMA, Position, TableName
from writers import sql, uploads
from writers.duckdb.tables import DATABASE, OWN_SCHEMA, Tables, qualified
from writers.protocol import ChangeSet, Contents, Shape
from writers.spool import Spool
from writers.sql import identifier, literal

_POSITIONS = TableName(OWN_SCHEMA, "positions")
# DuckDB 2 would otherwise write a file that 1.x cannot open, and users open it with whatever they have.
_STORAGE_VERSION = "v1.0.0"
_NEVER_LOADABLE = (duckdb.ProgrammingError, duckdb.IntegrityError, duckdb.DataError, duckdb.NotSupportedError)


class DuckDBWriter:
    default_schema = DEFAULT_SCHEMA

    def __init__(self, path: Path, log_id: str, scratch: Path, disk: Disk, *, read_only: bool = False) -> None:
        self._disk = disk
        self._is_read_only = read_only
        self._path = path
        self._log_id = literal(log_id)
        self._scratch = scratch
        self._open_tables: Tables | None = None

    def contents(self) -> Contents:
        with self._connected() as tables:
            names = tables.names
            if _POSITIONS not in names:
                return Contents(tables=names)
            query = f"select log_id = {self._log_id}, number, hash, naming, replay_options from {qualified(_POSITIONS)}"
            rows = sorted(tables.connection.execute(query).fetchall(), reverse=True)
        is_ours, number, hash, naming, options = rows[0] if rows else (False, 0, "", None, "")
        position, options = (Position(number, hash), options) if is_ours else (Position(), "")
        return Contents(position, naming, options, names - {_POSITIONS})

    def shape(self, table: TableName) -> Shape | None:
        with self._connected() as tables:
            return tables.shape(table)

    def read(self, table: TableName, keys: Spool | None = None) -> Iterator[pa.RecordBatch]:
        with self._connected() as tables:
            yield from tables.read(table, keys)

    def commit(self, changes: ChangeSet) -> Position:
        with self._connected() as tables:
            tables.connection.execute("begin")
            self._move_position(tables, changes)
            for change in changes.tables:
                if change.table.schema.lower() == _POSITIONS.schema:
                    raise Unloadable(f"the schema {_POSITIONS.schema} is where oplog keeps positions. Use another.")
                tables.apply(change)
            tables.connection.execute("commit")
        return changes.position

    def check_files(self, files: Sequence[tuple[TableName, str]]) -> None:
        uploads.check_local([self._upload_target(table, path) for table, path in files])

    def put_file(self, table: TableName, path: str, chunks: Iterable[bytes]) -> None:
        uploads.put_local(*self._upload_target(table, path), chunks)

    def where(self, tables: Sequence[TableName]) -> str:
        line = f"The data is in {self._path}. Open it with: duckdb {shlex.quote(str(self._path))}"
        return f"{line}, then: SELECT * FROM {identifier(*tables[0])};" if tables else line

    def close(self) -> None:
        """Rolls back whatever is not committed."""
        tables, self._open_tables = self._open_tables, None
        if tables:
            with suppress(duckdb.Error):
                tables.connection.close()

    def _move_position(self, tables: Tables, changes: ChangeSet) -> None:
        positions, previous = qualified(_POSITIONS), changes.previous
        if _POSITIONS not in tables.names:
            tables.connection.execute(f"""
                create schema if not exists {identifier(DATABASE, _POSITIONS.schema)};
                create table {positions} (
                    log_id varchar, number bigint, hash varchar, naming varchar, replay_options varchar
                )
            """)
            tables.names |= {_POSITIONS}
        removing = f"delete from {positions} where log_id = {self._log_id} returning number, hash"
        if Position(*next(iter(tables.connection.execute(removing).fetchall()), ())) != previous:
            raise Conflict(f"{self._path} is no longer at checkpoint {previous.number}")
        texts = ", ".join(map(literal, (changes.position.hash, changes.naming, changes.replay_options)))
        tables.connection.execute(
            f"insert into {positions} values ({self._log_id}, {changes.position.number}, {texts})"
        )

    def _upload_target(self, table: TableName, path: str) -> tuple[Path, list[str]]:
        return self._path.with_name("uploads"), [*map(uploads.safe_part, table), *uploads.safe_parts(path)]

    @contextmanager
    def _connected(self) -> Iterator[Tables]:
        """Any failure closes the file, which rolls back and forgets what we knew of it."""
        tables = self._open_tables = self._open_tables or self._open()
        try:
            yield tables
        except GeneratorExit:
            raise
        except BaseException as error:
            self.close()
            if isinstance(error, _NEVER_LOADABLE):
                raise Unloadable(f"{self._path} cannot take this checkpoint: {_cause(error)}") from error
            if isinstance(error, duckdb.Error):
                raise Unavailable(f"cannot write {self._path}: {_cause(error)}") from error
            raise

    def _open(self) -> Tables:
        if "?" in str(self._path):  # DuckDB would look for its write-ahead log in the wrong place.
            raise OplogError(f"DuckDB cannot write to a path with '?' in it, as {self._path} has. Rename it.")
        connection = sql.connect(self._scratch)
        try:
            is_new = not self._path.exists() or not self._path.stat().st_size
            if is_new:
                self._create(connection)
            options = "type duckdb, read_only" if self._is_read_only else "type duckdb"
            connection.execute(f"attach {literal(str(self._path))} as {identifier(DATABASE)} ({options})")
            return Tables(connection, is_new)
        except (duckdb.Error, OSError) as error:
            connection.close()
            is_locked = "lock" in str(error).lower().replace("block", "") or "being used" in str(error)
            advice = "Close the DuckDB shell or program that has it open." if is_locked else "Mend it, or move it away."
            raise Unavailable(f"cannot open {self._path}: {_cause(error).rstrip('.')}. {advice}") from error

    def _create(self, connection: sql.Connection) -> None:
        """Under another name, since a crash while DuckDB writes a new file's headers leaves one that it cannot open."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_name(f".{self._path.name}.partial")
        # A write-ahead log left by a deleted file would be replayed into the new one.
        for leftover in (partial, Path(f"{self._path}.wal")):
            leftover.unlink(missing_ok=True)
        connection.execute(f"attach {literal(str(partial))} as new (storage_version '{_STORAGE_VERSION}'); detach new")
        os.replace(partial, self._path)
        Disk().sync_folder(self._path.parent)


def _cause(error: BaseException) -> str:
    return str(error).partition("\n")[0]
