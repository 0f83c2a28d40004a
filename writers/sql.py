"""In-memory DuckDB connections, set up the one way that we use them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

import duckdb
import pyarrow as pa

Connection = duckdb.DuckDBPyConnection
BATCH_ROWS = 32_768
# A batch holds at most 2 GB of text, so rows of unknown size come in fewer.
_UNSIZED_BATCH_ROWS = 4096


def connect(scratch: Path, memory_limit: str | None = None) -> Connection:
    """A connection that downloads nothing, prints nothing, and spills under `scratch`."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(scratch / uuid4().hex),
    }
    if memory_limit:
        settings["memory_limit"] = memory_limit
    # DuckDB draws a progress bar wherever it takes the process for an interactive one, as it does the loader's.
    return duckdb.connect(config=settings).execute("set enable_progress_bar = false")


@contextmanager
def registered(connection: Connection, **tables: pa.Table | pa.RecordBatchReader) -> Iterator[None]:
    """Lets queries inside the block scan these Arrow tables by name."""
    with ExitStack() as stack:
        for name, table in tables.items():
            connection.register(name, table)
            stack.callback(_forget, connection, name)
        yield


def _forget(connection: Connection, name: str) -> None:
    try:
        connection.unregister(name)
    except duckdb.Error:
        return  # The transaction has failed, and its own error is the one to report.


def batches(
    connection: Connection, query: str, schema: pa.Schema, rows: int = _UNSIZED_BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    """Streams a query's result, with the names and types of `schema`."""
    for batch in connection.sql(query).arrow(rows):
        columns = [column.cast(field.type) for column, field in zip(batch.columns, schema, strict=True)]
        yield pa.RecordBatch.from_arrays(columns, schema=schema)


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
