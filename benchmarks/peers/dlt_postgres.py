"""A workload's rows through dlt's merge into PostgreSQL, a page at a time.

Usage: URL csv|parquet crm|load ROWS
"""

import os
import sys

from benchmarks.peers.dlt_merge import crm, dlt, users

# As its page on performance advises: files are not compressed, and are cut so that every core has some to work on.
TUNING = {
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
    "DATA_WRITER__FILE_MAX_ITEMS": "50000",
    "NORMALIZE__WORKERS": str(os.cpu_count()),
}


def main(url: str, file_format: str, name: str, rows: str) -> None:
    os.environ.update(TUNING)
    resource = crm(int(rows), "100", "1") if name == "crm" else users(int(rows), is_declared=True)
    # ADBC, which loads Parquet, needs to know the format before the tables are made.
    resource.apply_hints(file_format=file_format)
    destination = dlt.destinations.postgres(url)
    dlt.pipeline("peer", destination=destination, dataset_name="tester", pipelines_dir="dlt").run(resource)


if __name__ == "__main__":
    main(*sys.argv[1:])
