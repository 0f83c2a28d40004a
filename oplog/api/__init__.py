"""The Python API. Each command is a thin call into a function here."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oplog.api.isolation import our_packages
from oplog.errors import LogDamaged, OplogError
from oplog.imports import import_sqlite_first

if TYPE_CHECKING:
    from oplog.api.inspecting import explain, runs, status
    from oplog.api.maintaining import maintain
    from oplog.api.querying import Operation, diff, history, open_log, sql
    from oplog.api.replaying import replay
    from oplog.api.reporting import report
    from oplog.api.result import Result
    from oplog.api.syncing import reset, sync
    from oplog.api.upkeep import keygen, prune, repair, verify
    from oplog.declarations import declare
    from oplog.sink import Sink
    from oplog.source import Source
    from oplog.upload import FileUpload

__all__ = [
    "FileUpload",
    "LogDamaged",
    "Operation",
    "OplogError",
    "Result",
    "Sink",
    "Source",
    "declare",
    "diff",
    "explain",
    "history",
    "keygen",
    "maintain",
    "open_log",
    "prune",
    "repair",
    "replay",
    "report",
    "reset",
    "runs",
    "sql",
    "status",
    "sync",
    "verify",
]

# Imported on first use, so that a command loads only what it needs.
_MODULES = {
    "oplog.api.inspecting": ["explain", "runs", "status"],
    "oplog.api.maintaining": ["maintain"],
    "oplog.api.querying": ["Operation", "diff", "history", "open_log", "sql"],
    "oplog.api.reporting": ["report"],
    "oplog.api.upkeep": ["keygen", "prune", "repair", "verify"],
    "oplog.api.replaying": ["replay"],
    "oplog.api.result": ["Result"],
    "oplog.api.syncing": ["reset", "sync"],
    "oplog.declarations": ["declare"],
    "oplog.sink": ["Sink"],
    "oplog.source": ["Source"],
    "oplog.upload": ["FileUpload"],
}

import_sqlite_first()


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            with our_packages():
                value = getattr(importlib.import_module(module), name)
            return _entry_point(value) if inspect.isfunction(value) else value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs it with our own packages in reach, and gives callers one kind of error to catch."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with our_packages():
            from state.errors import ProjectError

            try:
                return function(*arguments, **keywords)
            except ProjectError as error:
                raise OplogError(str(error)) from None

    return call
