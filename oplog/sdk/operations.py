"""`Operations`, which connectors call `op`. Argument names are part of the API."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, cast

from oplog.sink.upload import FileUpload

if TYPE_CHECKING:
    from oplog.sink.sink import Sink


class _NoSync:
    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError("operations can only be called while a sync is running update()")


_sink = cast("Sink", _NoSync())


@contextmanager
def emitting_into(sink: "Sink") -> Iterator[None]:
    global _sink
    previous, _sink = _sink, sink
    try:
        yield
    finally:
        _sink = previous


class Operations:
    @staticmethod
    def upsert(table: str, data: dict[str, Any], *, schema: str | None = None, file: FileUpload | None = None) -> None:
        _sink.emit("upsert", table, data, schema, file)

    @staticmethod
    def update(
        table: str, modified: dict[str, Any], *, schema: str | None = None, file: FileUpload | None = None
    ) -> None:
        _sink.emit("update", table, modified, schema, file)

    @staticmethod
    def delete(table: str, keys: dict[str, Any], *, schema: str | None = None) -> None:
        _sink.emit("delete", table, keys, schema, None)

    @staticmethod
    def truncate(table: str, *, schema: str | None = None, deferred: bool = False) -> None:
        _sink.truncate(table, schema=schema, deferred=deferred)

    @staticmethod
    def checkpoint(state: dict[str, Any]) -> None:
        _sink.checkpoint(state)

    @staticmethod
    def warning(message: str) -> None:
        _sink.warning(message)

    @staticmethod
    def error(message: str, trace: str | None = None) -> None:
        _sink.error(message, trace)
