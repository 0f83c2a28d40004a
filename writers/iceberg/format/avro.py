"""Avro files of pyiceberg's records. Its own writer works out the schema anew for every file, and has no deletes."""

import io
import json
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

from pyiceberg.avro.encoder import BinaryEncoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, SYNC_SIZE, AvroFile, AvroFileHeader
from pyiceberg.avro.resolver import construct_writer
from pyiceberg.avro.writer import Writer
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

_HEADER_WRITER = construct_writer(META_SCHEMA)


class Format:
    """One kind of file. `types` and `enums` say, by field id, what its records are read as."""

    def __init__(
        self, name: str, schema: Schema, types: dict[int, Callable[..., Any]], enums: dict[int, Callable[..., Enum]]
    ) -> None:
        self._schema, self._types, self._enums = schema, types, enums
        self._writer = construct_writer(schema)
        self._schema_json = json.dumps(AvroSchemaConversion().iceberg_to_avro(schema, schema_name=name))

    def encode(self, record: Record) -> bytes:
        return _encode(self._writer, record)

    def file(self, records: Sequence[bytes], properties: Mapping[str, str]) -> bytes:
        sync = os.urandom(SYNC_SIZE)
        meta = {**properties, "avro.schema": self._schema_json, "avro.codec": "deflate"}
        output = io.BytesIO()
        encoder = BinaryEncoder(output)
        _HEADER_WRITER.write(encoder, AvroFileHeader(MAGIC, meta, sync))
        if records:
            block = zlib.compress(b"".join(records), 1)[2:-4]  # Avro's deflate has no zlib header or checksum.
            encoder.write_int(len(records))
            encoder.write_bytes(block)
            encoder.write(sync)
        return output.getvalue()

    def read(self, content: bytes) -> list[Any]:
        source: Any = _InMemory(content)
        with AvroFile[Any](source, self._schema, self._types, self._enums) as records:
            return list(records)


class _InMemory:
    """As much of an `InputFile` as `AvroFile` uses."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def open(self) -> io.BytesIO:
        return io.BytesIO(self._content)


def _encode(writer: Writer, record: Record) -> bytes:
    output = io.BytesIO()
    writer.write(BinaryEncoder(output), record)
    return output.getvalue()
