"""Questions that a log's control records answer. They read no rows of a run that left none behind."""

from oplog.api.location import PathText, is_running, log_at, project_of
from replay.postmortem.explanation import Explanation, explain_run
from replay.postmortem.status import Status, log_status
from replay.postmortem.timeline import RunEntry
from replay.postmortem.timeline import runs as read_runs


def status(*, project: PathText = ".", log: PathText | None = None) -> Status:
    """The log's size, its last checkpoint, and how far each known destination is behind."""
    opened = log_at(project, log)
    return log_status(opened, is_running(opened))


def runs(*, project: PathText = ".", log: PathText | None = None) -> list[RunEntry]:
    """Every run in the log with its checkpoints, oldest first."""
    opened = log_at(project, log)
    return list(read_runs(opened, is_running(opened)))


def explain(run: int | None = None, *, project: PathText = ".", log: PathText | None = None) -> Explanation:
    """How a run ended, by default the last; what was kept of it; and what the next run will do."""
    opened = log_at(project, log)
    return explain_run(opened, project_of(opened), run)
