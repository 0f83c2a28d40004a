"""Takes what the official SDK has checked and encoded, and emits it into our sink."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from oplog import model
from oplog.model import Declaration, SourceTable
from oplog.sdk.official import values
from oplog.sink.upload import FileUpload

if TYPE_CHECKING:
    from oplog.sink.sink import Sink


class OfficialSink:
    """The SDK calls it under a lock of its own."""

    def __init__(self, sink: "Sink", declarations: Iterable[Declaration]) -> None:
        self._sink = sink
        self._booleans = {
            declaration.table: {name for name, kind in declaration.columns.items() if kind == model.BOOLEAN}
            for declaration in declarations
        }
        self._file: FileUpload | None = None

    def record(self, record: values.Record) -> None:
        row = {name: _value(cell) for name, cell in record.cells.items()}
        for name in self._booleans.get(SourceTable(record.schema, record.table), ()):
            if row.get(name) is not None:
                row[name] = row[name] == "true"
        file, self._file = self._file, None
        self._sink.emit(record.type, record.table, row, record.schema, file)

    def file_chunk(self, upload: tuple[Any, Iterator[values.FileChunk]]) -> None:
        """Takes the whole file of the next record. `supply_core` makes the SDK hand it over as one piece."""
        file, chunks = upload
        self._file = FileUpload(file.path, _ChunkStream(chunks), file.expected_bytes)

    def truncate(self, truncate: values.Truncate) -> None:
        self._sink.truncate(truncate.table, schema=truncate.schema, deferred=truncate.deferred)

    def checkpoint(self, checkpoint: values.Checkpoint) -> None:
        self._sink.checkpoint(json.loads(checkpoint.state_json))

    def warning(self, warning: values.Warning) -> None:
        self._sink.warning(**json.loads(warning.message))

    def task(self, task: values.Task) -> None:
        self._sink.error(**json.loads(task.message))


class _ChunkStream:
    def __init__(self, chunks: Iterator[values.FileChunk]) -> None:
        self._data = (chunk.data for chunk in chunks)

    def read(self, size: int = -1, /) -> bytes:
        return next(self._data, b"")


def _value(cell: bytes) -> Any:
    kind, payload = cell[0], cell[1:]
    if kind == values.CELL_SCALAR:
        return payload.decode()
    if kind == values.CELL_JSON:
        return json.loads(payload)
    if kind == values.CELL_BINARY:
        return payload
    return None if kind == values.CELL_NULL else float(payload)
