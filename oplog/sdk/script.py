"""Runs a connector's script as `python` would, with our SDK module in reach."""

import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from oplog.api.isolation import project_packages
from oplog.errors import OplogError
from oplog.sdk.for_workers import sdk_for_workers
from oplog.sdk.module import supply_sdk
from oplog.tracebacks import own_traceback


def run_script(script: str, arguments: Sequence[str]) -> None:
    """In this process, so that a debugger which started `python -m oplog` stops at the script's breakpoints."""
    path = Path(script).resolve()
    if not path.is_file():
        raise OplogError(f"there is no script {path}. Name the connector's file, such as connector.py.")
    supply_sdk()
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, sys.argv = str(path), [script, *arguments]
    with sdk_for_workers(), project_packages(path.parent):
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
        except Exception as error:
            sys.exit(own_traceback(error))
