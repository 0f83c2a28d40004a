"""Questions about a log's runs and checkpoints."""

from pathlib import Path

from oplog.api.location import is_running, log_at, mask_for, project_of, state_name
from oplog.disk import Disk
from oplog.errors import OplogError
from oplog.model import PathText
from replay.postmortem.explanation import Explanation, explain_run
from replay.postmortem.status import Status, log_status
from replay.postmortem.timeline import RunSummary
from replay.postmortem.timeline import runs as read_runs


def status(*, project: PathText = ".", log: PathText | None = None, state_file: PathText | None = None) -> Status:
    """The log's size, its last checkpoint, and how far each known destination is behind."""
    opened = log_at(project, log)
    return log_status(opened, is_running(opened), state_name(opened, project, state_file))


def runs(
    *, project: PathText = ".", log: PathText | None = None, state_file: PathText | None = None
) -> list[RunSummary]:
    """Every run in the log with its checkpoints, oldest first."""
    opened = log_at(project, log)
    name = state_name(opened, project, state_file)
    return [run for run in read_runs(opened, is_running(opened), mask_for(opened)) if name in (None, run.state_file)]


def explain(
    run: int | None = None, *, project: PathText = ".", log: PathText | None = None, state_file: PathText | None = None
) -> Explanation:
    """How a run ended, by default the last; what was kept of it; and what the next run will do."""
    opened = log_at(project, log)
    return explain_run(opened, project_of(opened), run, state_name(opened, project, state_file), mask_for(opened))


def report(
    output: PathText = "oplog-report.html",
    *,
    values: bool = True,
    project: PathText = ".",
    log: PathText | None = None,
    state_file: PathText | None = None,
) -> Path:
    """Writes one self-contained page about the last run. Without `values` it has no rows, states or error text."""
    from replay.postmortem.report import render_report  # It needs Arrow, which the other questions do without.

    path, opened = Path(output).resolve(), log_at(project, log)
    if path.is_relative_to(opened.folder) or (path.exists() and path.suffix.lower() in (".json", ".db", ".py")):
        raise OplogError(f"the report would overwrite {path}. Name an .html file.")
    name = state_name(opened, project, state_file)
    explanation = explain_run(opened, project_of(opened), None, name, mask_for(opened))
    page = render_report(
        opened,
        explanation,
        list(read_runs(opened, is_running(opened), mask_for(opened))),
        opened.lines.head(name),
        values,
    )
    data = page.encode(errors="backslashreplace")
    if path.exists() and not path.is_file():  # Such as a terminal, which must not be replaced.
        path.write_bytes(data)
    else:
        Disk().replace(path, data)
    return path
