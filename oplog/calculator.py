"""DuckDB expressions over an Arrow array, for what Arrow has no kernel for."""

from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def evaluate(expression: str, values: pa.Array) -> pa.Array:
    """The expression's text for each value, which it knows as `c0`."""
    with _connection().cursor() as cursor:
        result = cursor.from_arrow(pa.table({"c0": values})).project(f"({expression})::varchar")
        return pa.table(result).column(0).cast(pa.string()).combine_chunks()


def decimal_text(decimals: pa.Array) -> pa.Array:
    """With the type's scale. Arrow may write an exponent, and DuckDB may leave out the zero before the point."""
    return evaluate(r"regexp_replace(c0::varchar, '^(-?)\.', '\10.')", decimals)


@cache
def _connection() -> "DuckDBPyConnection":
    import duckdb  # It is slow to import, and a connector's process seldom needs it.

    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
