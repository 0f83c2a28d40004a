"""Reads a destination's tables."""

import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from writers.destination import Destination, open_writer


def read_tables(destination: Destination) -> dict[str, pa.Table]:
    with tempfile.TemporaryDirectory() as scratch, closing(open_writer(destination, "", Path(scratch))) as writer:
        shapes = {table: writer.shape(table) for table in sorted(writer.contents().tables)}
        return {
            str(table): pa.Table.from_batches(writer.read(table), shape.arrow_schema)
            for table, shape in shapes.items()
            if shape
        }
