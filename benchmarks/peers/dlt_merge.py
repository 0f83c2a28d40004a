"""The same rows through dlt's merge into DuckDB. Usage: FOLDER load|inferred ROWS"""

import os
import sys

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

import dlt

from benchmarks.peers import workload

TYPES = {"LONG": "bigint", "INT": "bigint", "STRING": "text", "DOUBLE": "double", "BOOLEAN": "bool"}
TYPES |= {"UTC_DATETIME": "timestamp", "JSON": "json"}

folder, name, rows = sys.argv[1:]
connector = workload.load()
columns = {column: {"data_type": TYPES[kind]} for column, kind in connector.COLUMNS.items()}
users = dlt.resource(
    map(connector.row, range(int(rows))),
    name="users",
    primary_key="id",
    write_disposition="merge",
    # Left to itself, dlt would spread `meta` over a child table, which is more work than oplog does.
    columns=columns if name == "load" else {"meta": columns["meta"]},
)
destination = dlt.destinations.duckdb(f"{folder}/warehouse.db")
pipeline = dlt.pipeline("benchmark", destination=destination, dataset_name="tester", pipelines_dir=f"{folder}/dlt")
# Parquet is dlt's fastest way into DuckDB, but for one row it only adds an import.
pipeline.run(users, loader_file_format="parquet" if int(rows) > 1 else None)
