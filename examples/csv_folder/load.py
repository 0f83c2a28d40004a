"""A source that has nothing to do with Fivetran: each new CSV file in a folder goes in whole, as an Arrow table.

Usage: python load.py [FOLDER]
"""

import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from oplog import api

COLUMNS = {"station": "STRING", "day": "NAIVE_DATE", "celsius": "DOUBLE"}
ENCODING = "utf8"  # Excel's plain "CSV" on Windows is "cp1252".


def read_as_text(path: Path) -> pa.Table:
    """Left to guess, Arrow would read the station 00123 as 123. The declared types convert the text instead."""
    reading, parsing = csv.ReadOptions(encoding=ENCODING), csv.ParseOptions(newlines_in_values=True)
    try:
        with csv.open_csv(path, reading, parsing) as reader:
            names = reader.schema.names
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        table = csv.read_csv(path, reading, parsing, as_text)
    except ValueError as error:
        raise ValueError(
            f"{path.name} is not comma-separated {ENCODING}; save it so, or set ENCODING: {error}"
        ) from None
    if missing := [name for name in COLUMNS if name not in names]:
        raise ValueError(f"the first line of {path.name} must name the columns {missing}, but it has {names}")
    return table


class CsvFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def schema(self, configuration: dict[str, str]) -> list:
        return api.declare([{"table": "readings", "primary_key": ["station", "day"], "columns": COLUMNS}])

    def update(self, configuration: dict[str, str], state: dict, sink: api.Sink) -> None:
        loaded = state.get("loaded", [])
        for path in sorted(self.folder.glob("*.[cC][sS][vV]")):
            if path.name not in loaded:
                sink.upsert_many("readings", read_as_text(path))
                loaded.append(path.name)
                sink.checkpoint({"loaded": loaded})


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    result = api.sync(CsvFolder(folder), project=folder)
    sys.exit(result.exit_status)
