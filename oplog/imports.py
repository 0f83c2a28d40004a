"""What a process settles before it imports Arrow."""

import sys
from contextlib import suppress


class _Refuser:
    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._packages:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def import_sqlite_first() -> None:
    """Arrow loads the system's C++ library; under conda, SQLite may need conda's newer one, and then comes too late."""
    with suppress(ImportError):  # Only a local Iceberg catalog needs it.
        import sqlite3  # noqa: F401


def do_without_pandas() -> None:
    """Where no user's code runs. Arrow and DuckDB import pandas and numpy if they can, which outlasts a short run."""
    sys.meta_path.insert(0, _Refuser(("pandas", "numpy")))
