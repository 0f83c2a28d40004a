"""What the loader has reported of this run so far."""

from collections.abc import Callable

from oplog.api.console import Console
from oplog.failure import Failure
from oplog.log.records import Finding
from replay.messages import Committed, Failed, Finished, Reply, Said


class LoaderNews:
    """`hear` is called from the thread that listens to the loader."""

    def __init__(self, console: Console) -> None:
        self.checkpoint = 0
        self.rows = 0
        self.findings: list[Finding] = []
        self.failed: Failed | None = None
        self.where = ""
        self.stop_source: Callable[[Failure], None] = lambda failure: None
        self._console = console

    def hear(self, reply: Reply) -> None:
        match reply:
            case Said():
                self._console.say(reply.level, reply.text)
            case Committed():
                self.checkpoint, self.findings, self.rows = reply.checkpoint, reply.findings, self.rows + reply.rows
            case Finished():
                self.checkpoint = max(self.checkpoint, reply.checkpoint)
                self.findings, self.where = reply.findings, reply.where
            case Failed(may_pass=True):  # The source goes on into the log.
                self.failed = self.failed or reply
                self._console.say("WARNING", reply.message)
            case Failed():
                self.failed = self.failed or reply
                self.stop_source(_as_failure(reply))

    def verdict(self, of_the_source: Failure | None, waiting: int) -> Failure | None:
        """Why the run failed, if it did. A checkpoint that is set aside came before whatever the source met."""
        if self.failed and (self.failed.set_aside_from or of_the_source is None):
            return _as_failure(self.failed)
        return of_the_source or (Failure("the loader stopped early", is_from_source=False) if waiting else None)


def _as_failure(failed: Failed) -> Failure:
    return Failure(failed.message, row=failed.row, is_from_source=False)
