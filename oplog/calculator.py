"""DuckDB expressions over an Arrow array, for what Arrow has no kernel for."""

from functools import cache

import duckdb
import pyarrow as pa


def evaluate(expression: str, values: pa.Array) -> pa.Array:
    """The expression's text for each value, which it knows as `c0`."""
    with _connection().cursor() as cursor:
        result = cursor.from_arrow(pa.table({"c0": values})).project(f"({expression})::varchar")
        return pa.table(result).column(0).cast(pa.string()).combine_chunks()


@cache
def _connection() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
