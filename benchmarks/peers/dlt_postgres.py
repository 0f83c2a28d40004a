"""A workload's rows through dlt's merge into PostgreSQL, a page at a time.

Usage: URL csv|parquet crm|load ROWS
"""

import sys

from benchmarks.peers.dlt_merge import crm, dlt, tune, users


def main(url: str, file_format: str, name: str, rows: str) -> None:
    tune(name)
    resource = crm(int(rows), "100", "1") if name == "crm" else users(int(rows))
    # ADBC, which loads Parquet, needs to know the format before the tables are made.
    resource.apply_hints(file_format=file_format)
    destination = dlt.destinations.postgres(url)
    dlt.pipeline("peer", destination=destination, dataset_name="tester", pipelines_dir="dlt").run(resource)


if __name__ == "__main__":
    main(*sys.argv[1:])
