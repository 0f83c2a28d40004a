"""Appends each page of `crm` with pyiceberg, and prints the seconds spent in `append` alone.

Usage: ROWS, into the local catalog in lake/, or ROWS DESTINATION_FILE
"""

import json
import sys
import time
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks import workloads

crm = workloads.imported("crm")


def as_arrow(table: str, records: list[dict]) -> pa.Table:
    """With the types that oplog infers."""
    columns = {"id": pa.array([record["id"] for record in records])}
    for column in range(crm.WIDTHS[table]):
        values = [record.get(f"fieldName{column}") for record in records]
        array = pa.array([json.dumps(value) if isinstance(value, dict) else value for value in values])
        columns[f"field_name_{column}"] = array.cast(pa.timestamp("us", "UTC")) if column % 8 == 1 else array
    return pa.table(columns)


def opened(destination_file: str | None) -> tuple[Catalog, str]:
    if destination_file:
        settings = json.loads(Path(destination_file).read_text())
        return RestCatalog("peer", **settings), settings["namespace"]
    (lake := Path("lake").resolve()).mkdir()
    return SqlCatalog("oplog", uri=f"sqlite:///{lake}/catalog.db", warehouse=lake.as_uri()), "tester"


def main(rows: str, destination_file: str | None = None) -> None:
    catalog, namespace = opened(destination_file)
    catalog.create_namespace(namespace)
    seconds = 0.0
    for name, page, records in crm.pages(int(rows)):
        batch = as_arrow(name, records)
        if page == 0:
            table = catalog.create_table((namespace, name), batch.schema)
        started = time.perf_counter()
        table.append(batch)
        seconds += time.perf_counter() - started
    print(seconds)


main(*sys.argv[1:])
