"""Why a run failed."""

from dataclasses import dataclass

from oplog.errors import OplogError, SyncStopped
from oplog.log.records import Outcome
from oplog.tracebacks import describe, own_traceback, raised_at


@dataclass(frozen=True)
class Failure:
    """What `is_from_source` may quote the configuration, and is masked before it is shown or logged."""

    message: str
    traceback: str = ""
    location: str = ""
    row: str | None = None
    interrupted: bool = False
    is_from_source: bool = True

    @property
    def outcome(self) -> Outcome:
        return "interrupted" if self.interrupted else "failed"

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        if isinstance(error, OplogError | SyncStopped):
            return cls(str(error))
        location = raised_at(error)
        if isinstance(error, SystemExit):
            message = f"the connector called sys.exit({error.code!r}) at {location}. Return, or raise an exception."
            return cls(message, location=location)
        return cls(describe(error), own_traceback(error), location)


INTERRUPTED = Failure("interrupted by Ctrl-C", interrupted=True)
