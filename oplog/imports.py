"""Keeps slow, optional imports out of processes that run no user's code."""

import sys


class _Refuser:
    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._packages:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def do_without_pandas() -> None:
    """Arrow and DuckDB import pandas and numpy if they can, which takes longer than a short run."""
    sys.meta_path.insert(0, _Refuser(("pandas", "numpy")))
