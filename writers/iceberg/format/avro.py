"""Avro files of pyiceberg's records.

pyiceberg reads them. Its writer has no delete manifests, and took a third of a small commit's time.
"""

import io
import json
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any

from pyiceberg import types
from pyiceberg.avro.file import MAGIC, SYNC_SIZE, AvroFile
from pyiceberg.schema import Schema
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

Encoder = Callable[[Any], bytes]
# The end of a list or a map, and the null of an optional value. Avro writes both as the number 0.
_NOTHING = b"\x00"
_SOMETHING = b"\x02"


class Format:
    """One kind of file. `types` and `enums` say, by field id, what its records are read as."""

    def __init__(
        self, name: str, schema: Schema, types: dict[int, Callable[..., Any]], enums: dict[int, Callable[..., Enum]]
    ) -> None:
        self._schema, self._types, self._enums = schema, types, enums
        self._schema_json = json.dumps(AvroSchemaConversion().iceberg_to_avro(schema, schema_name=name))

    def file(self, records: Sequence[bytes], properties: Mapping[str, str]) -> bytes:
        sync = os.urandom(SYNC_SIZE)
        meta = {**properties, "avro.schema": self._schema_json, "avro.codec": "deflate"}
        parts = [MAGIC, _map_encoder(_text, _text)(meta), sync]
        if records:
            block = zlib.compress(b"".join(records), 1)[2:-4]  # Avro's deflate has no zlib header or checksum.
            parts += [_number(len(records)), _binary(block), sync]
        return b"".join(parts)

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


def record_encoder(fields: Sequence[types.NestedField]) -> Encoder:
    """For anything that gives those fields' values by their places."""
    encoders = [_encoder(field.field_type) if field.required else _optional(field.field_type) for field in fields]
    return lambda record: b"".join([encode(record[place]) for place, encode in enumerate(encoders)])


def _encoder(kind: types.IcebergType) -> Encoder:
    """Manifests have only these types. A map with numbers for keys is a list of pairs, whose bytes are the same."""
    match kind:
        case types.IntegerType() | types.LongType():
            return _number
        case types.BooleanType():
            return lambda value: bytes([value])
        case types.StringType():
            return _text
        case types.BinaryType():
            return _binary
        case types.StructType():
            return record_encoder(kind.fields)
        case types.ListType():
            encode = _encoder(kind.element_type)
            return lambda values: _block(list(map(encode, values)))
        case types.MapType():
            return _map_encoder(_encoder(kind.key_type), _encoder(kind.value_type))
    raise TypeError(f"no manifest has a field of type {kind}")


def _optional(kind: types.IcebergType) -> Encoder:
    encode = _encoder(kind)
    return lambda value: _NOTHING if value is None else _SOMETHING + encode(value)


def _map_encoder(encode_key: Encoder, encode_value: Encoder) -> Encoder:
    return lambda pairs: _block([encode_key(key) + encode_value(value) for key, value in pairs.items()])


def _block(items: list[bytes]) -> bytes:
    return b"".join([_number(len(items)), *items, _NOTHING]) if items else _NOTHING


@lru_cache(4096)
def _number(number: int) -> bytes:
    """Zigzag, and then seven bits to a byte."""
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


def _binary(value: bytes) -> bytes:
    return _number(len(value)) + value


def _text(value: str) -> bytes:
    return _binary(value.encode())
