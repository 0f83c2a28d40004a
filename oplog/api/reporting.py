"""Writes the HTML report."""

from pathlib import Path

from oplog.api.location import PathText, is_running, log_at, project_of
from oplog.errors import OplogError
from replay.postmortem.explanation import explain_run
from replay.postmortem.report import render_report
from replay.postmortem.timeline import runs


def report(
    output: PathText = "oplog-report.html",
    *,
    values: bool = True,
    project: PathText = ".",
    log: PathText | None = None,
) -> Path:
    """Writes one self-contained page about the last run. Without `values` it has no rows, states or error text."""
    path, opened = Path(output).resolve(), log_at(project, log)
    if path.is_relative_to(opened.folder) or (path.exists() and path.suffix.lower() in (".json", ".db", ".py")):
        raise OplogError(f"the report would overwrite {path}. Name an .html file.")
    explanation = explain_run(opened, project_of(opened), None)
    page = render_report(opened, explanation, list(runs(opened, is_running(opened))), values)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path
