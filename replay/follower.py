"""The loader's side of a run: recovers, then follows the log, and moves the state file behind each commit."""

import json
from collections.abc import Callable

from oplog.errors import OplogError, Unavailable, Unloadable
from oplog.log.checkpoints import Checkpoints
from oplog.log.cipher import Key
from oplog.log.ledger import is_set_aside
from oplog.log.reader import Log
from oplog.log.records import Finding, RunStarted
from replay.destinations import label_of, note_checkpoint
from replay.findings.inspector import Inspector
from replay.loader import CURRENT_SCHEMA, Loader, LoadOptions
from replay.messages import Committed, Failed, Finished, Ready, Reply, Said, Start
from replay.narration import narrate
from replay.recovery import StateFacts, check_position, checkpoints_to_skip, choose_naming, resume_after
from replay.rules.declared import declared_tables
from state.errors import ProjectError
from state.project import Project
from state.state_file import StateFile
from writers.destination import DuckDBFile, open_writer
from writers.protocol import Writer

_FAR_BEHIND_CHECKPOINTS = 100


class Follower:
    """Its steps return `Failed` rather than raise. If that `may_pass`, the same step can be tried again."""

    def __init__(self, request: Start, project: Project, key: Key | None, send: Callable[[Reply], None]) -> None:
        self._request = request
        self._project = project
        self._key = key
        self._send = send
        self._coalesces = request.coalesce or isinstance(request.destination, DuckDBFile)
        self._has_suggested_coalescing = self._coalesces
        self._writer: Writer | None = None
        self._loader: Loader | None = None
        self._run: RunStarted | None = None
        self._unsettled: tuple[str, int, bytes | None] | None = None

    def start(self) -> Ready | Failed:
        try:
            return self._start()
        except (OplogError, ProjectError, OSError) as error:
            return self._failed(error)

    def follow(self) -> Failed | None:
        """Loads every checkpoint that is durable by now."""
        try:
            self._load()
        except (OplogError, ProjectError, OSError) as error:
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
        self._label = label_of(destination, log)
        self._writer = open_writer(destination, log.id, self._project.scratch)
        contents = self._writer.contents()
        check_position(log, contents, self._label)
        facts, last_waiting = self._state_facts()
        self._passed = facts.passed
        # One that was rebuilt whole with today's schema is just what today's connector would have made.
        is_mended = (
            contents.replay_options.startswith(CURRENT_SCHEMA) and contents.position.number >= log.ledger.last_change
        )
        if contents.replay_options and not is_mended:
            raise OplogError(
                f"{self._label} was filled by `oplog replay` with {contents.replay_options}, so a sync cannot go on "
                "from it. Nothing was changed. Remove it, or use another destination."
            )
        skips_to = checkpoints_to_skip(log, destination, contents, facts, self._say)
        # Without a word from the user, a destination that is filled again gets the naming that it had.
        last_run = log.ledger.run
        is_refilled = last_run and last_run.destination == self._label and skips_to < log.ledger.position.number
        naming = choose_naming(
            contents, request.naming, last_run.naming if last_run and is_refilled else "fivetran", self._say
        )
        reached = max(resume_after(log, destination, contents), skips_to, log.pruned_to)
        self._loader = Loader(log, self._writer, LoadOptions(naming, self._coalesces), reached, self._project.scratch)
        if last_waiting and last_waiting[1] > max(reached, contents.position.number):
            self._say("INFO", "loading the checkpoints that wait in the log from an earlier run")
        self._load()
        if last_waiting and last_waiting[1] > skips_to:
            self._unsettled = last_waiting
            self._settle()
        note_checkpoint(log, destination, max(self._loader.reached, log.ledger.position.number))

        state_file = self._state_file(request.state_file)
        state_file.adopt(log.ledger.position.number)
        state = request.given_state or json.dumps(state_file.read() or {}).encode()
        self._loader.inspector, self._run = Inspector(), None
        self._loader.written.clear()
        return Ready(state, naming, self._label, skips_to if skips_to > contents.position.number else 0)

    def _state_facts(self) -> tuple[StateFacts, tuple[str, int, bytes | None] | None]:
        """Only the last run's checkpoints can wait: each run starts by settling its state."""
        log, request = self._log, self._request
        own_file = self._state_file(request.state_file)
        last_file = self._state_file(log.ledger.run.state_file) if log.ledger.run else own_file
        passed = log.ledger.position.number if last_file.passed is None else last_file.passed
        last_waiting = None
        if passed < log.ledger.position.number:
            waiting = (c for c in Checkpoints(log, passed) if not is_set_aside(log.ledger, c.number))
            last_file.recognise((c.number, c.record.state) for c in waiting if c.record.state)
            for checkpoint in Checkpoints(log, passed):
                if checkpoint.run.state_file == last_file.name and not is_set_aside(log.ledger, checkpoint.number):
                    last_waiting = last_file.name, checkpoint.number, checkpoint.record.state
        state = own_file.read() if request.given_state is None else json.loads(request.given_state)
        is_overruled = request.given_state is not None or own_file.name != last_file.name or last_file.is_edited
        later = state if is_overruled or not last_waiting or not last_waiting[2] else json.loads(last_waiting[2])
        return StateFacts(max(passed, last_file.passed or 0), is_overruled, not state, not later), last_waiting

    def _load(self) -> None:
        assert self._loader
        self._settle()
        for commit in self._loader.load():
            last = commit.last
            self._run, self._unsettled = last.run, (last.run.state_file, last.number, last.record.state)
            self._settle()
            for line in narrate(commit):
                self._say("INFO", line)
            if self._loader.inspector:
                self._send(Committed(last.number, commit.rows, self._findings()))
            if not self._has_suggested_coalescing and self._loader.waiting_count >= _FAR_BEHIND_CHECKPOINTS:
                self._has_suggested_coalescing = True
                self._say("WARNING", "the loader is far behind; with --coalesce, waiting checkpoints share a commit")

    def _settle(self) -> None:
        """What follows a commit. It stays to be done until it has worked."""
        if self._unsettled:
            state_file, checkpoint, state = self._unsettled
            self._state_file(state_file).advance(checkpoint, state)
            note_checkpoint(self._log, self._request.destination, checkpoint)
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
