"""Reads a destination's tables."""

from contextlib import closing

import pyarrow as pa

from state.scratch import scratch_folder
from writers.destination import Destination, open_writer


def read_tables(destination: Destination) -> dict[str, pa.Table]:
    with scratch_folder() as scratch, closing(open_writer(destination, "", scratch)) as writer:
        shapes = {table: writer.shape(table) for table in sorted(writer.contents().tables)}
        return {
            str(table): pa.Table.from_batches(writer.read(table), shape.arrow_schema)
            for table, shape in shapes.items()
            if shape
        }
