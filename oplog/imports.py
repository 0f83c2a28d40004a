"""What a process settles before it imports Arrow."""

import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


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
    sys.meta_path.insert(0, _Refuser(("pandas",) if _arrow_needs_numpy() else ("pandas", "numpy")))


def _arrow_needs_numpy() -> bool:
    """Version 17 is the last that does. `importlib.metadata` would take much of the time that we are saving."""
    with suppress(OSError):
        if (spec := find_spec("pyarrow")) and spec.origin:
            return b"version = '17." in Path(spec.origin).with_name("_generated_version.py").read_bytes()
    return True
