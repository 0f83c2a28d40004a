"""A source's errors as its author wants to see them: without our frames."""

import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

_HIDDEN = (os.path.dirname(__file__) + os.sep, "<frozen importlib", "<oplog")
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, "<frozen ")


def own_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack = traceback.StackSummary.from_list(list(_without_ours(part.stack)))
        pending += filter(None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or [])])
    return "".join(report.format()).rstrip()


def raised_at(error: BaseException) -> str:
    """The author's innermost line on the way to the error."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_the_authors(f.filename)]
    return f"{frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""


def called_from() -> str:
    """The author's innermost line on the way to here."""
    frame: FrameType | None = sys._getframe()
    while frame and not _is_the_authors(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _without_ours(stack: traceback.StackSummary) -> Iterator[traceback.FrameSummary]:
    """Also without the standard library's frames where we are the ones who called it."""
    is_ours = False
    for frame in stack:
        is_standard = frame.filename.startswith(_LIBRARIES) and "site-packages" not in frame.filename
        is_ours = frame.filename.startswith(_HIDDEN) or (is_ours and is_standard)
        if not is_ours:
            yield frame


def _is_the_authors(filename: str) -> bool:
    return not filename.startswith(_HIDDEN + _LIBRARIES) and "site-packages" not in filename
