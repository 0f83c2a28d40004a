"""How each logical type is held in Arrow."""

import pyarrow as pa

from oplog import model
from oplog.model import ColumnType

_ARROW_TYPES = {
    model.BOOLEAN: pa.bool_(),
    model.SHORT: pa.int16(),
    model.INT: pa.int32(),
    model.LONG: pa.int64(),
    model.FLOAT: pa.float32(),
    model.DOUBLE: pa.float64(),
    model.NAIVE_DATE: pa.date32(),
    model.NAIVE_DATETIME: pa.timestamp("us"),
    model.UTC_DATETIME: pa.timestamp("us", "UTC"),
    model.STRING: pa.string(),
    model.JSON: pa.string(),
    model.BINARY: pa.binary(),
}


def arrow_type(column_type: ColumnType) -> pa.DataType:
    if column_type.is_decimal:
        return pa.decimal128(column_type.precision, column_type.scale)
    return _ARROW_TYPES[column_type]
