"""Compares the state file with the log when a run starts: which checkpoints has it yet to reach?"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from oplog.log.checkpoints import Checkpoints, LoggedCheckpoint
from oplog.log.ledger import is_set_aside
from oplog.log.reader import Log
from state.project import Project
from state.state_file import StateFile


@dataclass(frozen=True)
class StateFacts:
    """The state has reached, or left behind, checkpoint `passed`. Later ones wait, up to `last_waiting`.

    It `is_overruled` if the user has edited it, or if this run takes its state from somewhere else.
    """

    passed: int
    last_waiting: LoggedCheckpoint | None
    is_overruled: bool
    is_empty_now: bool
    is_empty_after_waiting: bool


def state_facts(log: Log, project: Project, state_file: str, given_state: bytes | None) -> StateFacts:
    """Only the last run's checkpoints can wait, since each run starts by settling the state."""
    own_file = StateFile(project, state_file, log.id)
    last_file = StateFile(project, log.ledger.run.state_file, log.id) if log.ledger.run else own_file
    last, noted = log.ledger.position.number, last_file.passed

    def waiting() -> Iterator[LoggedCheckpoint]:
        if noted is not None and noted < last:
            for checkpoint in Checkpoints(log, noted):
                if checkpoint.run.state_file == last_file.name and not is_set_aside(log.ledger, checkpoint.number):
                    yield checkpoint

    last_waiting = max(waiting(), key=lambda checkpoint: checkpoint.number, default=None)
    last_file.recognise(
        (checkpoint.number, checkpoint.record.state) for checkpoint in waiting() if checkpoint.record.state
    )
    is_overruled = given_state is not None or own_file.name != last_file.name or last_file.is_edited
    now = own_file.read() if given_state is None else json.loads(given_state)
    logged = last_waiting.record.state if last_waiting and not is_overruled else None
    passed = last if last_file.passed is None else last_file.passed
    return StateFacts(passed, last_waiting, is_overruled, not now, not (json.loads(logged) if logged else now))
