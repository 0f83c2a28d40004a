"""The Python API. Each command is a thin call into a function here."""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from oplog.errors import LogDamaged, OplogError
from oplog.imports import import_sqlite_first
from oplog.run.isolation import our_packages

if TYPE_CHECKING:
    from oplog.api.inspecting import explain, messages, report, runs, status, timeline
    from oplog.api.maintaining import keygen, maintain, prune, repair, verify
    from oplog.api.querying import diff, history, open_log, sql
    from oplog.api.recording import record, replay_recording
    from oplog.api.replaying import replay, rewind, undo
    from oplog.api.resetting import reset
    from oplog.api.syncing import sync
    from oplog.run.result import Result
    from oplog.sink.declarations import declare
    from oplog.sink.sink import Sink
    from oplog.sink.source import Source
    from oplog.sink.upload import FileUpload
    from replay.postmortem.operations import Operation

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
    "messages",
    "open_log",
    "prune",
    "record",
    "repair",
    "replay",
    "replay_recording",
    "report",
    "reset",
    "rewind",
    "runs",
    "sql",
    "status",
    "sync",
    "timeline",
    "undo",
    "verify",
]

# Imported on first use, so that a command loads only what it needs.
_MODULES = {
    "oplog.api.inspecting": ["explain", "messages", "report", "runs", "status", "timeline"],
    "oplog.api.maintaining": ["keygen", "maintain", "prune", "repair", "verify"],
    "oplog.api.querying": ["diff", "history", "open_log", "sql"],
    "oplog.api.recording": ["record", "replay_recording"],
    "oplog.api.replaying": ["replay", "rewind", "undo"],
    "oplog.api.resetting": ["reset"],
    "oplog.api.syncing": ["sync"],
    "oplog.run.result": ["Result"],
    "oplog.sink.declarations": ["declare"],
    "oplog.sink.sink": ["Sink"],
    "oplog.sink.source": ["Source"],
    "oplog.sink.upload": ["FileUpload"],
    "replay.postmortem.operations": ["Operation"],
}

import_sqlite_first()


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            with our_packages():
                value = getattr(importlib.import_module(module), name)
            return our_packages()(value) if inspect.isfunction(value) else value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
