"""Encodes rows as data files and row numbers as position-delete files, with the statistics that readers prune by."""

import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap

from writers.iceberg.format.metadata import Json
from writers.iceberg.format.row_numbers import as_array

FILE_BYTES_MAX = 128 << 20
FILE_ROWS_MAX = 4 << 20
FIELD_ID = b"PARQUET:field_id"
DELETED_PATH_ID = 2147483546
_DELETED_ROW_ID = 2147483545
_GROUP_ROWS_MAX = 1 << 17
_GROUP_BYTES_MAX = 32 << 20
_BOUND_BYTES_MAX = 128
_BOUND_FORMATS = {"BOOLEAN": "<?", "INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}
# All that readers depend on, since Arrow's defaults change. Spark cannot read booleans in pages of version 2.
_OPTIONS = {
    "version": "2.6",
    "data_page_version": "1.0",
    "compression": "zstd",
    "compression_level": 1,
    "use_byte_stream_split": False,
    "use_deprecated_int96_timestamps": False,
    "store_decimal_as_integer": True,
    "store_schema": False,
    "write_page_index": False,
    "write_page_checksum": False,
}
_DICTIONARY_BYTES_MAX = 32 << 10


@dataclass(frozen=True)
class Encoded:
    """`statistics` are fields of a manifest's `data_file`."""

    content: pa.Buffer
    statistics: dict[str, Any]


def data_files(batches: Iterable[pa.RecordBatch], iceberg_schema: Json) -> Iterator[Encoded]:
    fields = {field["name"]: field for field in iceberg_schema["fields"]}
    groups = row_groups(pa.Table.from_batches([batch]) for batch in batches)
    for first in groups:
        schema = pa.schema(
            _stored_field(column.with_nullable(not fields[column.name]["required"]), fields[column.name]["id"])
            for column in first.schema
        )
        sink, rows, footers = pa.BufferOutputStream(), 0, list[pq.FileMetaData]()
        nans = Counter[int]()
        with pq.ParquetWriter(
            sink,
            schema,
            use_dictionary=True,
            dictionary_pagesize_limit=_DICTIONARY_BYTES_MAX,
            write_statistics=True,
            metadata_collector=footers,
            **_OPTIONS,
        ) as writer:
            for group in chain([first], groups):
                writer.write_table(pa.Table.from_arrays(group.columns, schema=schema))
                rows += len(group)
                nans.update(_nan_counts(group, schema))
                if rows >= FILE_ROWS_MAX or sink.tell() >= FILE_BYTES_MAX:
                    break
        yield Encoded(sink.getvalue(), _statistics(footers[0], schema) | {"nan_value_counts": dict(nans)})


def delete_file(data_location: str, rows: BitMap) -> Encoded:
    """For one data file only, since not every reader takes one that spans files."""
    locations = pa.DictionaryArray.from_arrays(
        pa.repeat(pa.scalar(0, pa.int32()), len(rows)), pa.array([data_location], pa.string()), safe=False
    )
    schema = pa.schema(
        [
            _stored_field(pa.field("file_path", locations.type, nullable=False), DELETED_PATH_ID),
            _stored_field(pa.field("pos", pa.int64(), nullable=False), _DELETED_ROW_ID),
        ]
    )
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_arrays([locations, as_array(rows)], schema=schema),
        sink,
        use_dictionary=["file_path"],
        write_statistics=False,
        **_OPTIONS,
    )
    bounds = {DELETED_PATH_ID: data_location.encode()}
    return Encoded(sink.getvalue(), {"record_count": len(rows), "lower_bounds": bounds, "upper_bounds": bounds})


def deleted_rows(content: bytes) -> dict[str, pa.Array]:
    """What any writer's position-delete file holds, by the data file's location."""
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["file_path"])
    table = file.read(["file_path", "pos"]).unify_dictionaries().combine_chunks()
    if not len(table):
        return {}
    locations, rows = table["file_path"].chunk(0), table["pos"].chunk(0)
    return {
        location.as_py(): rows.filter(pc.equal(locations.indices, place))
        for place, location in enumerate(locations.dictionary)
    }


def row_groups(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small pieces until they are worth a row group."""
    held: list[pa.Table] = []
    rows = size_bytes = 0
    for piece in pieces:
        held.append(piece)
        rows, size_bytes = rows + len(piece), size_bytes + piece.nbytes
        if rows >= _GROUP_ROWS_MAX or size_bytes >= _GROUP_BYTES_MAX:
            yield pa.concat_tables(held)
            held, rows, size_bytes = [], 0, 0
    if rows:
        yield pa.concat_tables(held)


def _stored_field(field: pa.Field, field_id: int) -> pa.Field:
    field = field.with_type(pa.int32()) if field.type == pa.int16() else field
    return field.with_metadata({FIELD_ID: str(field_id)})


def _nan_counts(rows: pa.Table, schema: pa.Schema) -> dict[int, int]:
    """Bounds leave NaN out, so without these an engine's DELETE would take a whole file for matching."""
    return {
        int(field.metadata[FIELD_ID]): pc.is_nan(rows.column(place)).combine_chunks().true_count
        for place, field in enumerate(schema)
        if pa.types.is_floating(field.type)
    }


def _statistics(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, Any]:
    groups = [footer.row_group(place) for place in range(footer.num_row_groups)]
    counts, nulls, lower, upper = {}, {}, {}, {}
    for place, field in enumerate(schema):
        field_id = int(field.metadata[FIELD_ID])
        parts = [group.column(place).statistics for group in groups]
        counts[field_id] = footer.num_rows
        if all(part is not None for part in parts):
            nulls[field_id] = sum(part.null_count for part in parts)
            if bounds := _bounds([part for part in parts if part.num_values], field.type):
                lower[field_id], upper[field_id] = bounds
    return {
        "record_count": footer.num_rows,
        "value_counts": counts,
        "null_value_counts": nulls,
        "lower_bounds": lower,
        "upper_bounds": upper,
    }


def _bounds(parts: list[pq.Statistics], arrow_type: pa.DataType) -> tuple[bytes, bytes] | None:
    """In Iceberg's binary form. Long text gets none, which only costs pruning."""
    if not parts or not all(part.has_min_max for part in parts):
        return None
    ends = [end for part in parts for end in (part.min_raw, part.max_raw)]
    encode: Callable[[Any], bytes] = bytes
    if pa.types.is_decimal(arrow_type):
        ends = [int.from_bytes(end, "big", signed=True) if isinstance(end, bytes) else end for end in ends]
        encode = _fewest_bytes
    elif parts[0].physical_type in _BOUND_FORMATS:
        encode = struct.Struct(_BOUND_FORMATS[parts[0].physical_type]).pack
    least, greatest = min(ends), max(ends)
    if pa.types.is_floating(arrow_type):  # Iceberg puts -0.0 before 0.0, where Python takes them for equal.
        least, greatest = least or -0.0, greatest or 0.0
    lower, upper = encode(least), encode(greatest)
    return (lower, upper) if max(len(lower), len(upper)) <= _BOUND_BYTES_MAX else None


def _fewest_bytes(number: int) -> bytes:
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, "big", signed=True)
