"""The loader's side of a run: recovers, then follows the log, and moves the state file behind each commit."""

import json
from collections.abc import Callable

from oplog.errors import OplogError, Unavailable, Unloadable
from oplog.log.checkpoints import LoggedCheckpoint
from oplog.log.cipher import Key
from oplog.log.reader import Log
from oplog.log.records import Finding, RunStarted
from replay.findings.inspector import Inspector
from replay.load.known import label_of, note_checkpoint
from replay.load.loader import Loader, LoadOptions
from replay.load.messages import Committed, Failed, Finished, Ready, Reply, Said, Start
from replay.load.narration import narrate
from replay.load.recovery import check_not_a_partial_replay, check_position, choose_naming, resume_after
from replay.load.skipping import checkpoints_to_skip
from replay.load.waiting import state_facts
from replay.rules.declared import declared_tables
from state.project import Project
from state.state_file import StateFile
from writers.protocol import Writer

_FAR_BEHIND_CHECKPOINTS = 100
# A commit has a fixed cost, and its syncs slow the log's. So after a small one, a few more checkpoints may gather.
_WORTH_A_COMMIT_ROWS = 50_000
_GATHERING_SECONDS = 0.1


class Follower:
    """Its steps return `Failed` rather than raise. If that `may_pass`, the same step can be tried again."""

    def __init__(
        self,
        request: Start,
        project: Project,
        key: Key | None,
        send: Callable[[Reply], None],
        pause: Callable[[float], object],
    ) -> None:
        """`pause` waits for so many seconds, or until the run is finishing."""
        self._request = request
        self._project = project
        self._key = key
        self._send = send
        self._pause = pause
        self._coalesces = request.coalesce or request.destination.coalesces
        self._has_suggested_coalescing = self._coalesces
        self._has_yielded_state = False
        self._writer: Writer | None = None
        self._loader: Loader | None = None
        self._run: RunStarted | None = None
        self._unsettled: LoggedCheckpoint | None = None

    def start(self) -> Ready | Failed:
        try:
            return self._start()
        except (OplogError, OSError) as error:
            return self._failed(error)

    def follow(self) -> Failed | None:
        """Loads every checkpoint that is durable by now."""
        try:
            self._load()
        except (OplogError, OSError) as error:
            return self._failed(error)
        return None

    def finish(self) -> Finished:
        loader, writer = self._loader, self._writer
        finished = Finished(0, [], "")
        if loader and writer:
            finished = Finished(loader.reached, self._findings(), writer.where(list(loader.written)))
            loader.close()
        if writer:
            writer.close()
        self._loader = self._writer = None
        return finished

    def _start(self) -> Ready:
        self.finish()
        request, destination = self._request, self._request.destination
        log = self._log = Log(self._project.log, self._project.disk, self._key)
        label = self._label = label_of(destination, log)
        self._writer = destination.open(log.id, self._project.scratch, self._project.disk)
        contents = self._writer.contents()
        check_position(log, contents, label)
        check_not_a_partial_replay(log, contents, label)
        facts = state_facts(log, self._project, request.state_file, request.given_state)
        self._passed, last, last_run = facts.passed, log.ledger.position.number, log.ledger.run
        skips_to, is_fresh_start = checkpoints_to_skip(log, destination, contents, facts, self._say)
        # A destination that is filled again gets the naming that it had.
        is_refilled = last_run and last_run.destination == label and skips_to < log.ledger.last_change
        default = last_run.naming if last_run and is_refilled else "fivetran"
        options = LoadOptions(choose_naming(contents, request.naming, default, self._say), self._coalesces)
        reached = max(resume_after(log, destination, contents), skips_to, log.pruned_to)
        loader = self._loader = Loader(log, self._writer, options, reached, self._project.scratch)

        waiting = facts.last_waiting if facts.last_waiting and facts.last_waiting.number > skips_to else None
        if waiting and waiting.number > contents.position.number:
            self._say("INFO", "loading the checkpoints that wait in the log from an earlier run")
        self._load()
        self._unsettled = waiting  # The destination may have had it already, and only the state file not.
        self._settle()
        note_checkpoint(log, destination, last)

        state_file = self._state_file(request.state_file)
        state_file.adopt(last)
        state = request.given_state or json.dumps(state_file.read() or {}).encode()
        loader.inspector, loader.written, self._run = Inspector(), {}, None
        return Ready(
            state, options.naming, label, skips_to if skips_to > contents.position.number else 0, is_fresh_start
        )

    def _load(self) -> None:
        assert self._loader
        self._settle()
        for commit in self._loader.load():
            last = commit.last
            self._run, self._unsettled = last.run, last
            self._settle()
            for line in narrate(commit):
                self._say("INFO", line)
            if self._loader.inspector:
                self._send(Committed(last.number, commit.rows, self._findings()))
                if self._coalesces and not self._loader.waiting_count and commit.rows < _WORTH_A_COMMIT_ROWS:
                    self._pause(_GATHERING_SECONDS)
            if not self._has_suggested_coalescing and self._loader.waiting_count >= _FAR_BEHIND_CHECKPOINTS:
                self._has_suggested_coalescing = True
                self._say("WARNING", "the loader is far behind; with --coalesce, waiting checkpoints share a commit")

    def _settle(self) -> None:
        """What follows a commit. It stays to be done until it has worked."""
        if checkpoint := self._unsettled:
            state_file = self._state_file(checkpoint.run.state_file)
            if not state_file.advance(checkpoint.number, checkpoint.record.state) and not self._has_yielded_state:
                self._has_yielded_state = True
                self._say("WARNING", f"{state_file.name} was changed by hand, so it is left as it is")
            note_checkpoint(self._log, self._request.destination, checkpoint.number)
            self._unsettled = None

    def _failed(self, error: Exception) -> Failed:
        if not isinstance(error, Unloadable) or not error.checkpoint:
            return Failed(str(error), may_pass=self._loader is not None and isinstance(error, Unavailable | OSError))
        assert self._loader
        checkpoint = self._loader.next_waiting
        if (
            checkpoint.number > self._passed
            and checkpoint.run.destination == self._label
            and not self._loader.is_midway
        ):
            return Failed(str(error), error.row, set_aside_from=checkpoint.number)
        advice = "Empty the state file to fetch everything again, or see `oplog replay --current-schema`."
        return Failed(f"{self._label} cannot take checkpoint {checkpoint.number}: {error} {advice}", error.row)

    def _findings(self) -> list[Finding]:
        if not (self._loader and self._loader.inspector and self._run):
            return []
        return self._loader.inspector.findings(declared_tables(self._run.declarations, self._loader.names))

    def _state_file(self, name: str) -> StateFile:
        return StateFile(self._project, name, self._log.id)

    def _say(self, level: str, text: str) -> None:
        self._send(Said(level, text))
