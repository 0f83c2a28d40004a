"""One run, seen from the source's process: recover, start, call the source, wait for the loader, end."""

import json
import platform
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from oplog import __version__
from oplog.api.console import Console
from oplog.api.interrupts import on_interrupt
from oplog.api.loader_process import LoaderLink, LoaderProcess
from oplog.api.result import Result
from oplog.errors import OplogError
from oplog.failure import INTERRUPTED, Failure
from oplog.log.appender import Appender
from oplog.log.cipher import Key
from oplog.log.reader import Log
from oplog.log.records import Checkpoint, Finding, FindingsNoted, RunEnded, RunStarted, SetAside
from oplog.masking import Mask
from oplog.model import Declaration, Naming, State
from oplog.source import Source
from oplog.words import checkpoint_range
from replay.findings.calls import CallWatcher
from replay.messages import Committed, Failed, Ready, Reply, Said, Start
from replay.retention import plan_prune, prune
from state.errors import ProjectError
from state.project import Project
from state.state_file import StateFile
from writers.destination import Destination

if TYPE_CHECKING:
    from oplog.recorder import Recorder


@dataclass(frozen=True)
class RunSettings:
    """`state`, if given, is used in place of what `state_file` holds. Checkpoints go to that file either way."""

    project: Project
    destination: Destination
    configuration: dict[str, str]
    state_file: Path
    state: State | None = None
    naming: Naming | None = None
    coalesce: bool = False
    retain: Literal["all", "none"] = "all"
    key: Key | None = None


class Run:
    def __init__(self, source: Source, settings: RunSettings, console: Console) -> None:
        self._source = source
        self._settings = settings
        self._console = console
        self._mask = Mask(settings.configuration)
        self._state_file = settings.project.shorten(str(settings.state_file))
        self._result = Result(settings.project.folder, settings.destination)
        self._recorder: Recorder | None = None
        self._loader_failure: Failed | None = None
        self._loader_findings: list[Finding] = []
        self._noted_findings = 0
        self._rows_committed = 0
        self._interrupts = 0
        self._is_source_running = False

    def execute(self, start_loader: Callable[[Path], LoaderLink] = LoaderProcess) -> Result:
        """Raises only if the project cannot be locked; any later failure is in the result."""
        started, project = time.monotonic(), self._settings.project
        with project.locked(), closing(start_loader(project.folder)) as self._loader:
            self._loader.on_reply = self._on_reply
            try:
                with closing(Appender(project.log, project.disk, self._settings.key)) as self._appender:
                    self._sync()
            except (OplogError, ProjectError) as error:
                self._result.outcome, self._result.error = "failed", self._result.error or str(error)
            except KeyboardInterrupt:
                self._result.outcome, self._result.error = "interrupted", INTERRUPTED.message
        self._result.elapsed_seconds = time.monotonic() - started
        return self._result

    def _sync(self) -> None:
        ready = self._recover()
        state = self._result.state = json.loads(ready.state)
        self._result.checkpoint = self._appender.ledger.position.number
        self._calls = CallWatcher(state)
        with self._console.progress(self._progress), on_interrupt(self._interrupt):
            ended_by = self._call_source(ready)
            assert self._recorder
            self._recorder.close()
            self._wait_for_loader()
        self._end(ended_by)

    def _recover(self) -> Ready:
        settings = self._settings
        given_state = None if settings.state is None else json.dumps(settings.state).encode()
        project = str(settings.project.folder)
        request = Start(
            project, settings.destination, settings.naming, settings.coalesce, self._state_file, given_state
        )
        while True:
            self._loader.start(request)
            import oplog.sink  # noqa: F401  Arrow is slow to import, so do it while the loader is starting.

            answer = self._loader.wait_until_ready()
            if isinstance(answer, Ready):
                return answer
            if answer.set_aside_from is None:
                self._loader.finish()
                self._result.row = answer.row
                raise OplogError(answer.message)
            self._console.say("WARNING", f"an earlier run left a checkpoint that cannot be loaded: {answer.message}")
            self._set_aside(answer.set_aside_from, answer)

    def _call_source(self, ready: Ready) -> BaseException | None:
        """Returns what it raised. A run whose `schema` fails is logged too, so that it can be explained."""
        from oplog.sink import Sink

        configuration = dict(self._settings.configuration)
        try:
            self._is_source_running = True
            recorder = self._begin(ready, list(self._source.schema(configuration)))
            self._source.update(configuration, json.loads(ready.state), Sink(recorder))
        except BaseException as error:
            self._is_source_running = False
            (self._recorder or self._begin(ready, [])).stop(Failure.of(error))
            return error
        self._is_source_running = False
        return None

    def _begin(self, ready: Ready, declarations: list[Declaration]) -> "Recorder":
        from oplog.recorder import Recorder

        previous = self._appender.ledger.run
        number = previous.run + 1 if previous else 1
        versions = {"oplog": __version__, "python": platform.python_version()}
        run = RunStarted(
            number, declarations, ready.state, self._state_file, ready.label, ready.naming, versions, ready.skips_to
        )
        self._result.run, self._result.declared_tables = number, len(declarations)
        self._segment = self._appender.segment
        self._recorder = Recorder(self._appender, run, self._mask, self._on_checkpoint, self._on_warning)
        self._recorder.on_refusal = self._calls.see_refusal
        if self._interrupts:
            self._recorder.stop(INTERRUPTED)
        return self._recorder

    def _wait_for_loader(self) -> None:
        finished = None
        with suppress(KeyboardInterrupt):
            if self._interrupts == 1:
                self._console.say("WARNING", _COMMITTING_FIRST)
            finished = self._loader.finish() if self._interrupts < 2 else None
        if finished:
            self._result.where, self._loader_findings = finished.where, finished.findings
        else:
            self._loader.on_reply = lambda reply: None
        self._loader.close()

    def _end(self, ended_by: BaseException | None) -> None:
        assert self._recorder
        result, appender, failed = self._result, self._appender, self._loader_failure
        failure = self._recorder.failure or (INTERRUPTED if self._interrupts else None)
        result.counts = self._recorder.counts
        tally = self._calls.findings(ended_by)
        tally.add_all(self._loader_findings)
        result.findings = list(tally)
        result.waiting = self._recorder.last_checkpoint - result.checkpoint
        if failed and failed.set_aside_from:
            result.waiting = 0
            if failure and failure.message != failed.message and not failure.interrupted:
                self._console.say("ERROR", self._mask(failure.traceback or failure.message))
            failure = Failure(failed.message, row=failed.row, is_from_source=False)
        elif failure is None and (failed or result.waiting):
            failure = Failure(failed.message if failed else "the loader stopped early", is_from_source=False)
        result.outcome = "succeeded" if failure is None else "interrupted" if self._interrupts else failure.outcome
        location = ""
        if failure:
            masked = self._recorder.masked if failure.is_from_source else str
            result.error, result.traceback, location = map(
                masked, (failure.message, failure.traceback, failure.location)
            )
            refused = self._calls.fatal_refusal(ended_by)
            result.row = failure.row or (refused.row if refused else None)
        with suppress(ProjectError):
            state = StateFile(self._settings.project, self._state_file, appender.log_id.hex()).read()
            result.state = state if state is not None and result.counts.checkpoints else result.state
        if failed and failed.set_aside_from:
            self._set_aside(failed.set_aside_from, failed)
        if result.findings or self._noted_findings:
            appender.record(FindingsNoted(result.findings))
        appender.record(
            RunEnded(
                result.outcome, result.counts, result.checkpoint, result.error, result.traceback, location, result.row
            )
        )
        appender.sync(settle=True)
        # A failed run's last frames stay, for the post-mortem.
        if self._settings.retain == "none" and result.succeeded:
            appender.begin_segment()
            self._discard(result.checkpoint + 1)
        result.log_bytes = self._log().size_bytes

    def _set_aside(self, first: int, failed: Failed) -> None:
        last = self._appender.ledger.position.number
        self._appender.record(SetAside(first, last, failed.message, failed.row))
        self._appender.sync(settle=True)
        which = checkpoint_range(first, last)
        self._console.say(
            "WARNING", f"set aside {which}: the state stays before, so the next run fetches those rows again"
        )

    def _on_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._loader.wake()
        self._calls.see_checkpoint(checkpoint)
        if len(findings := self._loader_findings) > self._noted_findings:  # In case the run is killed.
            self._noted_findings = len(findings)
            self._appender.record(FindingsNoted(findings))
        if self._settings.retain == "none" and self._segment != self._appender.segment:
            self._segment = self._appender.segment
            self._discard(self._result.checkpoint)

    def _discard(self, before: int) -> None:
        try:
            log = self._log()
            prune(log, plan := plan_prune(log, before))
            for label in plan.needed_by:
                self._console.say("WARNING", f"keeping segments that {label} lacks; replay to it, or run `oplog prune`")
        except OSError as error:
            self._console.say("WARNING", f"cannot discard loaded segments yet: {error}")

    def _log(self) -> Log:
        return Log(self._settings.project.log, self._settings.project.disk, self._settings.key)

    def _on_warning(self, message: str) -> None:
        self._console.say("WARNING", message, origin="connector")

    def _on_reply(self, reply: Reply) -> None:
        if isinstance(reply, Said):
            self._console.say(reply.level, reply.text)
        elif isinstance(reply, Committed):
            self._result.checkpoint, self._loader_findings = reply.checkpoint, reply.findings
            self._rows_committed += reply.rows
        elif isinstance(reply, Failed):
            self._loader_failure = self._loader_failure or reply
            if reply.may_pass:
                self._console.say("WARNING", reply.message)
            elif self._recorder:
                self._recorder.stop(Failure(reply.message, row=reply.row, is_from_source=False))

    def _progress(self) -> tuple[int, int]:
        """Rows emitted, and how many of them the loader has yet to commit."""
        emitted = self._recorder.rows_emitted if self._recorder else 0
        return emitted, max(emitted - self._rows_committed, 0)

    def _interrupt(self) -> None:
        """The first stops the source, but never halfway through a frame. The second stops the wait for the loader."""
        self._interrupts += 1
        recorder = self._recorder
        if recorder and self._is_source_running:
            recorder.stop(INTERRUPTED)
        if recorder and recorder.writing_thread == threading.get_ident():
            return
        if self._is_source_running or self._interrupts > 1:
            raise KeyboardInterrupt
        threading.Thread(target=self._console.say, args=["WARNING", _COMMITTING_FIRST]).start()


_COMMITTING_FIRST = "committing the checkpoints already logged; press Ctrl-C again to leave them for the next run"
