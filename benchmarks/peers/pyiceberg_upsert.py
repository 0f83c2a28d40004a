"""Prints the seconds that pyiceberg's `Table.upsert` takes for 1,000 scattered keys. Usage: LAKE TABLE_ROWS"""

import statistics
import sys
import time

import pyarrow.compute as pc
from pyiceberg.catalog.sql import SqlCatalog

lake, table_rows = sys.argv[1], int(sys.argv[2])
table = SqlCatalog("oplog", uri=f"sqlite:///{lake}/catalog.db", warehouse=f"file://{lake}").load_table("tester.users")
rows, seconds = table.scan().to_arrow().sort_by("id"), []
for first in range(0, 3000, 1000):
    changed = rows.take([i * 2654435761 % table_rows for i in range(first, first + 1000)])
    changed = changed.set_column(
        changed.column_names.index("qty"), changed.field("qty"), pc.add(changed["qty"], pc.cast(1, "int32"))
    )
    started = time.perf_counter()
    assert table.upsert(changed).rows_updated == 1000
    seconds.append(time.perf_counter() - started)
print(statistics.median(seconds))
