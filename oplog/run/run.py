"""One run, seen from the source's process: recover, start, call the source, wait for the loader, end."""

import json
import os
import platform
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from oplog import __version__
from oplog.errors import OplogError
from oplog.log.appender import Appender
from oplog.log.cipher import Key
from oplog.log.reader import Log
from oplog.log.records import Checkpoint, FindingsNoted, RunEnded, RunStarted, SetAside
from oplog.masking import Mask
from oplog.model import Declaration, Naming, State
from oplog.run.console import Console
from oplog.run.interrupts import Interrupts
from oplog.run.loader_client import LoaderLink, LoaderNews, LoaderProcess
from oplog.run.result import Result
from oplog.sink.failure import INTERRUPTED, Failure
from oplog.sink.source import Source
from oplog.words import checkpoint_range
from replay.findings.calls import CallWatcher
from replay.load.messages import Failed, Ready, Start
from replay.upkeep.retention import plan_prune, prune
from state.project import Project
from state.state_file import StateFile
from writers.destinations import AnyDestination

if TYPE_CHECKING:
    from oplog.sink.intake import Intake


@dataclass(frozen=True)
class RunSettings:
    """`state`, if given, is used in place of what `state_file` holds. Checkpoints go to that file either way."""

    project: Project
    destination: AnyDestination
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
        self._state_file = settings.project.shorten(str(settings.state_file))
        self._result = Result(settings.project.folder, settings.destination)
        self._news = LoaderNews(console)
        self._interrupts = Interrupts(console)
        self._intake: Intake | None = None
        self._noted_findings = 0

    def execute(self, start_loader: Callable[[Path], LoaderLink] = LoaderProcess) -> Result:
        """Raises only if the project cannot be locked; any later failure is in the result."""
        started, project = time.monotonic(), self._settings.project
        with project.locked(), closing(start_loader(project.folder)) as self._loader:
            self._loader.on_reply = self._news.hear
            try:
                with closing(Appender(project.log, project.disk, self._settings.key)) as self._appender:
                    self._sync(self._recover())
            except OplogError as error:
                self._result.outcome, self._result.error = "failed", self._result.error or str(error)
            except KeyboardInterrupt:
                self._result.outcome, self._result.error = "interrupted", INTERRUPTED.message
        self._result.elapsed_seconds = time.monotonic() - started
        return self._result

    def _recover(self) -> Ready:
        settings = self._settings
        given_state = None if settings.state is None else json.dumps(settings.state).encode()
        project = str(settings.project.folder)
        start = Start(project, settings.destination, settings.naming, settings.coalesce, self._state_file, given_state)
        while True:
            self._loader.start(start)
            import oplog.sink.sink  # noqa: F401  Arrow is slow to import, so do it while the loader is starting.

            answer = self._loader.wait_until_ready()
            if isinstance(answer, Ready):
                return answer
            if answer.set_aside_from is None:
                self._loader.finish()
                self._result.row = answer.row
                raise OplogError(answer.message)
            self._console.say("WARNING", f"an earlier run left a checkpoint that cannot be loaded: {answer.message}")
            self._set_aside(answer.set_aside_from, answer)

    def _sync(self, ready: Ready) -> None:
        self._result.state = json.loads(ready.state)
        self._news.checkpoint = self._appender.ledger.position.number
        self._calls = CallWatcher(self._result.state)
        with self._console.progress(self._progress), self._interrupts.handled():
            intake, raised = self._call_source(ready)
            intake.close()
            self._wait_for_loader()
        self._end(self._conclude(intake, raised))

    def _call_source(self, ready: Ready) -> tuple["Intake", BaseException | None]:
        """A run whose `schema` fails is logged too, so that it can be explained."""
        from oplog.sink.sink import Sink

        configuration = dict(self._settings.configuration)
        try:
            self._interrupts.is_source_running = True
            intake = self._begin(ready, list(self._source.schema(configuration)))
            self._source.update(configuration, json.loads(ready.state), Sink(intake))
            self._interrupts.is_source_running = False
        except BaseException as error:
            self._interrupts.is_source_running = False
            intake = self._intake or self._begin(ready, [])
            intake.stop(Failure.of(error))
            return intake, error
        return intake, None

    def _begin(self, ready: Ready, declarations: list[Declaration]) -> "Intake":
        from oplog.sink.intake import Intake

        previous = self._appender.ledger.run
        number = previous.run + 1 if previous else 1
        versions = {"oplog": __version__, "python": platform.python_version()}
        run = RunStarted(number, declarations, ready.state, self._state_file, ready.label, ready.naming, versions)
        run.skips_to, run.is_fresh_start = ready.skips_to, ready.is_fresh_start
        self._result.run, self._result.declared_tables = number, len(declarations)
        self._segment = self._appender.segment
        warn = partial(self._console.say, "WARNING", origin="connector")
        mask = Mask(self._settings.configuration)
        intake = Intake(self._appender, run, mask, self._on_checkpoint, warn, self._calls.see_refusal)
        self._intake = self._interrupts.intake = intake
        self._news.stop_source = intake.stop
        if self._interrupts.count:
            intake.stop(INTERRUPTED)
        return intake

    def _on_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._loader.wake()
        self._calls.see_checkpoint(checkpoint)
        if len(findings := self._news.findings) > self._noted_findings:  # In case the run is killed.
            self._noted_findings = len(findings)
            self._appender.record(FindingsNoted(findings))
        if self._settings.retain == "none" and self._segment != self._appender.segment:
            self._segment = self._appender.segment
            self._discard(before=self._news.checkpoint)

    def _progress(self) -> tuple[int, int]:
        emitted = self._intake.rows_emitted if self._intake else 0
        return emitted, max(emitted - self._news.rows, 0)

    def _wait_for_loader(self) -> None:
        finished = None
        with suppress(KeyboardInterrupt):
            if self._interrupts.count == 1:
                self._interrupts.say_what_follows()
            finished = self._loader.finish() if self._interrupts.count < 2 else None
        self._loader.on_reply = lambda reply: None
        self._loader.close()
        if finished:
            self._news.hear(finished)

    def _conclude(self, intake: "Intake", raised: BaseException | None) -> RunEnded:
        """Fills in the result."""
        result, news = self._result, self._news
        result.counts, result.checkpoint, result.where = intake.counts, news.checkpoint, news.where
        result.findings = self._calls.findings(raised, news.findings)
        result.waiting = 0 if news.failed and news.failed.set_aside_from else intake.last_checkpoint - news.checkpoint
        with suppress(OplogError):
            saved = StateFile(self._settings.project, self._state_file, self._appender.log_id.hex()).read()
            result.state = saved if saved is not None and result.counts.checkpoints else result.state
        own = intake.failure or (INTERRUPTED if self._interrupts.count else None)
        failure, location = news.verdict(own, result.waiting), ""
        result.outcome = "succeeded" if not failure else "interrupted" if self._interrupts.count else failure.outcome
        if own and own.traceback and own is not failure:
            self._console.say("ERROR", intake.masked(own.traceback))
        if failure:
            masked, refused = intake.masked if failure.is_from_source else str, self._calls.fatal_refusal(raised)
            result.error, result.traceback = masked(failure.message), masked(failure.traceback)
            result.row = failure.row or (refused.row if refused else None)
            location = masked(failure.location.removeprefix(f"{result.project}{os.sep}"))
        return RunEnded(
            result.outcome, result.counts, result.checkpoint, result.error, result.traceback, location, result.row
        )

    def _end(self, ended: RunEnded) -> None:
        if (failed := self._news.failed) and failed.set_aside_from:
            self._set_aside(failed.set_aside_from, failed)
        if self._result.findings or self._noted_findings:
            self._appender.record(FindingsNoted(self._result.findings))
        self._appender.record(ended)
        self._appender.sync(settle=True)
        # A failed run's last frames stay, for the post-mortem.
        if self._settings.retain == "none" and self._result.succeeded:
            self._appender.begin_segment()
            self._discard(before=ended.committed + 1)
        self._result.log_bytes = self._log().size_bytes

    def _set_aside(self, first: int, failed: Failed) -> None:
        last = self._appender.ledger.position.number
        self._appender.record(SetAside(first, last, failed.message, failed.row))
        self._appender.sync(settle=True)
        self._console.say("WARNING", f"set aside {checkpoint_range(first, last)}, which the state has not passed")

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
