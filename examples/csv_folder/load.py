"""A source that has nothing to do with Fivetran: each new CSV file in a folder goes in whole, as an Arrow table.

Usage: python load.py [FOLDER]
"""

import sys
from pathlib import Path

from pyarrow import csv

from oplog import api


class CsvFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def schema(self, configuration: dict[str, str]) -> list:
        return api.declare([{"table": "readings", "primary_key": ["station", "day"]}])

    def update(self, configuration: dict[str, str], state: dict, sink: api.Sink) -> None:
        loaded = state.get("loaded", [])
        for path in sorted(self.folder.glob("*.csv")):
            if path.name not in loaded:
                sink.upsert_many("readings", csv.read_csv(path))
                loaded.append(path.name)
                sink.checkpoint({"loaded": loaded})


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    result = api.sync(CsvFolder(folder), project=folder)
    sys.exit(result.exit_status)
