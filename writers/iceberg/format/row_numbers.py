"""Sets of rows of one data file, by their numbers from 0: bitmaps to keep and combine, arrays for Arrow."""

from array import array

import pyarrow as pa
from pyroaring import BitMap


def as_bitmap(numbers: pa.Array) -> BitMap:
    numbers = numbers.cast(pa.uint32())
    values = array("I")
    if len(numbers):
        values.frombytes(numbers.buffers()[1].slice(4 * numbers.offset, 4 * len(numbers)))
    return BitMap(values)


def as_array(numbers: BitMap) -> pa.Array:
    """In rising order."""
    return pa.Array.from_buffers(pa.uint32(), len(numbers), [None, pa.py_buffer(numbers.to_array())])
