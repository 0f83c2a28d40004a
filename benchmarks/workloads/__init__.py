"""Connectors to measure. Each file is a whole `connector.py`, which the benchmarks copy into a project."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any


class _Discarding:
    @staticmethod
    def upsert(table: str, data: object) -> None:
        pass

    @staticmethod
    def checkpoint(state: object) -> None:
        pass


def path_of(workload: str) -> Path:
    return Path(__file__).with_name(f"{workload}.py")


def imported(workload: str, operations: Any = _Discarding) -> SimpleNamespace:
    """The workload's functions, without oplog, so that a peer can be given the very same rows."""
    sdk: Any = SimpleNamespace(Connector=dict, Operations=operations, FileUpload=None)
    sys.modules["fivetran_connector_sdk"] = sdk
    try:
        return SimpleNamespace(**runpy.run_path(str(path_of(workload))))
    finally:
        del sys.modules["fivetran_connector_sdk"]
