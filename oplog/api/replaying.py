"""Replays a log into a destination."""

from collections.abc import Sequence
from pathlib import Path

from oplog.api.location import log_at
from oplog.errors import OplogError
from oplog.masking import Mask
from oplog.model import Declaration, PathText
from oplog.run.console import Console
from oplog.run.destinations import destination_from
from oplog.run.inputs import naming_named, project_configuration
from oplog.sdk.project import ProjectSource
from oplog.sink.failure import Failure
from replay.load.loader import Commit
from replay.load.narration import narrate
from replay.load.replaying import Replayed, rebuild
from state.project import Project


def replay(
    to: PathText,
    *,
    project: PathText = ".",
    log: PathText | None = None,
    until: int | None = None,
    tables: Sequence[str] = (),
    naming: str | None = None,
    coalesce: bool = False,
    current_schema: bool = False,
    configuration: PathText | None = None,
    quiet: bool = False,
) -> Replayed:
    """Folds the log into `to`, from the destination's position up to checkpoint `until`, or the last.

    With `current_schema`, keys and types come from today's `schema()`, which is called with `configuration`.
    """
    console, opened = Console(is_quiet=quiet), log_at(project, log)
    destination = destination_from(to, Path(project).resolve(), console)
    last = opened.ledger.position.number if until is None else until

    def show(commit: Commit) -> None:
        *changes, committed = narrate(commit)
        for line in (*changes, f"{committed}, {last - commit.last.number:,} to go"):
            console.say("INFO", line)

    return rebuild(
        opened,
        destination,
        until=until,
        tables=tables,
        naming=naming_named(naming),
        coalesce=coalesce,
        declarations=_todays_schema(Project(project), configuration, console) if current_schema else None,
        say=console.say,
        on_commit=show,
    )


def _todays_schema(project: Project, configuration_file: PathText | None, console: Console) -> Sequence[Declaration]:
    configuration = project_configuration(project, configuration_file)
    source = ProjectSource(project.folder, console)
    try:
        return source.schema(dict(configuration))
    except (Exception, SystemExit) as error:
        failure = Failure.of(error)
        raise OplogError(Mask(configuration)(failure.traceback or failure.message)) from None
