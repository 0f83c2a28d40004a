"""Refuses a destination's name that would make a DuckDB file, although it clearly means something else."""

import os
import re
from pathlib import Path

from oplog.errors import OplogError
from oplog.words import shell_command
from writers.duckdb.files import is_duckdb

_KINDS = "a DuckDB file such as out.db, iceberg:DIR, a catalog's .json file, or a postgresql:// URL"
_EXPORTS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".jsonl": "json", ".ndjson": "json"}
_OTHER_SUFFIXES = re.compile(
    r"\.(tsv|xlsx?|ods|arrows?|feather|ipc|avro|orc|delta|iceberg|sqlite3?|mdb|accdb|sql|txt|xml|html?|md|py"
    r"|ya?ml|toml|ini|conf|cfg|env|json[c5]|jsn|gz|zst|bz2|xz|zip|tar)"
)
_SYSTEMS = re.compile(
    r"-|iceberg|duckdb|motherduck|postgres(ql)?|pg|mysql|sqlite|snowflake|bigquery|redshift|databricks|clickhouse"
    r"|s3|delta|parquet|csv|json|stdout"
)


def refuse_if_mistaken(text: str) -> None:
    """`text` is what the user gave. A DuckDB file that is already there may have any name."""
    path = Path(os.path.expanduser(text))
    if os.path.exists(path) and is_duckdb(path):
        return
    if re.match(r"\s*(server|data source|database|driver|dsn|uid|pwd|account)\s*=", text, re.I):
        raise OplogError(f"the destination looks like a connection string. Give {_KINDS}.")
    # One letter before the colon is a drive. The rest may hold a password, so it is not shown.
    if scheme := re.match(r"([\w+.-]{2,})?:", text):
        raise OplogError(f"oplog knows no kind of destination that starts with {scheme[0]!r}. Give {_KINDS}.")
    if os.path.isdir(path) or text.endswith(("/", os.sep)):
        iceberg, file = shell_command("--to", f"iceberg:{text}"), shell_command("--to", os.path.join(text, "out.db"))
        raise OplogError(f"{text} names a folder. For Iceberg tables in it, write {iceberg}; for DuckDB, {file}.")
    # Windows turns the name of a device, such as NUL, into a path that starts so.
    if (os.path.exists(path) and not os.path.isfile(path)) or os.path.abspath(path).startswith("\\\\.\\"):
        raise OplogError(f"{text} is a device or a pipe, and cannot be a destination. Give {_KINDS}.")
    if (suffix := path.suffix.lower()) in _EXPORTS:
        quoted = text.replace("'", "''")
        command = shell_command("oplog", "sql", f"copy my_table to '{quoted}' (format {_EXPORTS[suffix]})")
        raise OplogError(f"a {suffix} file cannot be a destination. Give {_KINDS}. To export a table, run: {command}")
    if _OTHER_SUFFIXES.fullmatch(suffix):
        raise OplogError(f"a {suffix} file cannot be a destination. Give {_KINDS}.")
    if _SYSTEMS.fullmatch(text.lower()):
        raise OplogError(f"the destination {text!r} would only be a DuckDB file of that name. Give {_KINDS}.")
