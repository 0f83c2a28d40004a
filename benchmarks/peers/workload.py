"""The workload connector, imported with some other module as its SDK."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any


class Discarding:
    @staticmethod
    def upsert(table: str, data: object, *, schema: object = None, file: object = None) -> None:
        pass

    @staticmethod
    def checkpoint(state: object) -> None:
        pass


def load(sdk: Any = None) -> SimpleNamespace:
    sys.modules["fivetran_connector_sdk"] = sdk or SimpleNamespace(Connector=dict, Operations=Discarding)
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "workloads/connector.py")))
