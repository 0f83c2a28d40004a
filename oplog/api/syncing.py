"""Runs a source, or a connector project, into a destination."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

from oplog.api.console import Console
from oplog.api.inputs import checked_configuration, checked_state, naming_from, project_configuration, project_state
from oplog.api.result import Result
from oplog.api.run import Run, RunSettings
from oplog.api.summary import summary
from oplog.errors import OplogError
from oplog.log.cipher import key_from_environment
from oplog.model import State
from oplog.sdk.project import ProjectSource
from oplog.source import Source
from state.project import Project
from writers.destination import Destination, DuckDBFile, parse_destination

PathText = str | os.PathLike[str]


def sync(
    source: Source | None = None,
    *,
    project: PathText = ".",
    to: PathText | Destination | None = None,
    configuration: Mapping[str, str] | PathText | None = None,
    state: State | None = None,
    state_file: PathText | None = None,
    naming: str | None = None,
    coalesce: bool = False,
    retain: Literal["all", "none"] = "all",
    quiet: bool = False,
) -> Result:
    """Runs `source`, or else the project's `connector.py`, with the log and the state in the project's `files/`.

    `to` is a DuckDB file (by default `files/warehouse.db`), `iceberg:DIR` or a `.json` destination file.
    `configuration` is a dict, or a file's path from the project. `state` is used in place of the state file's.
    Bad arguments and a project that is in use raise `OplogError`. A sync that fails returns a result that says so.
    """
    folder = Project(project)
    if retain not in ("all", "none"):
        raise OplogError(f"retain must be 'all' or 'none', not {retain!r}.")
    console = Console(is_quiet=quiet)
    source = source or ProjectSource(folder.folder, console)
    if isinstance(to, str | os.PathLike):
        to = parse_destination(os.fspath(to), folder.folder, partial(console.say, "WARNING"))
    is_given = isinstance(configuration, Mapping)
    state_path, piped_state = project_state(folder, state_file, is_needed=state is None)
    settings = RunSettings(
        folder,
        to or DuckDBFile(str(folder.warehouse)),
        checked_configuration(configuration, "the configuration")
        if is_given
        else project_configuration(folder, configuration),
        state_path,
        piped_state if state is None else checked_state(state, "the state"),
        naming_from(naming),
        coalesce,
        retain,
        key_from_environment(),
    )
    result = Run(source, settings, console).execute()
    console.print("\n".join(summary(result)))
    return result


def reset(project: PathText = ".") -> bool:
    """Removes the project's `files/`, with the log, the state and `warehouse.db`. False if there was none."""
    folder = Project(project)
    if not Path(folder.files).exists():
        return False
    folder.reset()
    return True
