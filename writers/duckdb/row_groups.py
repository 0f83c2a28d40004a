"""Keeps DuckDB's row groups small where rows are large or very wide.

Each time DuckDB empties its write-ahead log, it writes every changed table's last row group anew, and a row group
has up to 122,880 rows whatever their size. The remedies are options of ATTACH, so they hold for the whole file.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import duckdb

from writers.duckdb.large_rows import are_large
from writers.protocol import TableChange

# With this, DuckDB starts a new row group after emptying its write-ahead log, in a table of up to so many rows.
_FOR_LARGE_ROWS = "vacuum_rebuild_indexes 1000000"
# A commit that fills a row group goes straight into the file, and not by way of the write-ahead log.
_FOR_WIDE_ROWS = "row_group_size 8192"
_WIDE_FROM_COLUMNS, _WIDE_FROM_ROWS = 500, 2048


def attach_options(changes: Iterable[TableChange]) -> set[str]:
    """Those that suit these changes. Where DuckDB lacks one, it only works harder."""
    wanted = set()
    for change in changes:
        if are_large(change.rows):
            wanted.add(_FOR_LARGE_ROWS)
        if len(change.shape.columns) >= _WIDE_FROM_COLUMNS and len(change.rows) >= _WIDE_FROM_ROWS:
            wanted.add(_FOR_WIDE_ROWS)
    return set(filter(_is_usable, wanted))


@cache
def _is_usable(option: str) -> bool:
    if duckdb.__version__.startswith("1."):  # It fails to append to a row group that is larger than the new size.
        return False
    with duckdb.connect() as trial, suppress(duckdb.BinderException):
        trial.execute(f"attach ':memory:' as trial ({option})")
        return True
    return False
