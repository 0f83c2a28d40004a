"""Arrow rows that can be read more than once, and that move to disk rather than fill the memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

MEMORY_BYTES_MAX = 96 << 20


class Rows:
    """Batches of one schema. Past `MEMORY_BYTES_MAX` they go to a file with no name, which cannot outlive us."""

    def __init__(self, schema: pa.Schema, scratch: Path, batches: Iterable[pa.RecordBatch] = ()) -> None:
        self.schema = schema
        self._scratch = scratch
        self._count = 0
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        self._extents: list[tuple[int, int]] = []
        for batch in batches:
            self.append(batch)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self._file is not None:
            for offset, length in self._extents:
                self._file.seek(offset)
                yield pa.ipc.read_record_batch(pa.py_buffer(self._file.read(length)), self.schema)
        yield from self._held

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def append(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        self._count += batch.num_rows
        self._held.append(batch)
        self._held_bytes += batch.get_total_buffer_size()
        if self._held_bytes > MEMORY_BYTES_MAX or self._file is not None:
            self.spill()

    def spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        for batch in self._held:
            self._extents.append((self._file.seek(0, 2), self._file.write(batch.serialize())))
        self._held, self._held_bytes = [], 0

    def scannable(self, columns: Iterable[str] | None = None) -> pa.Table | pa.RecordBatchReader:
        """For one scan by DuckDB, with the columns named c0, c1, ..., so that no user's name reaches its SQL."""
        chosen = self.schema.names if columns is None else list(columns)
        schema = pa.schema([(f"c{index}", self.schema.field(name).type) for index, name in enumerate(chosen)])
        batches = (batch.select(chosen).rename_columns(schema.names) for batch in self)
        if self._file is None:
            return pa.Table.from_batches(batches, schema)
        return pa.RecordBatchReader.from_batches(schema, batches)
