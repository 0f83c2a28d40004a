"""Runs a source, or a connector project, into a destination."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from oplog.api.console import Console
from oplog.api.destinations import catalog_from, destination_from
from oplog.api.inputs import (
    checked_configuration,
    checked_state,
    naming_named,
    project_configuration,
    project_state,
)
from oplog.api.isolation import their_packages
from oplog.api.location import PathText
from oplog.api.result import Result
from oplog.api.run import Run, RunSettings
from oplog.api.summary import summary
from oplog.errors import OplogError
from oplog.log.cipher import key_from_environment
from oplog.model import State
from oplog.sdk.project import ProjectSource
from oplog.source import Source
from state.project import Project
from writers.destination import Destination, DuckDBFile


def sync(
    source: Source | None = None,
    *,
    project: PathText = ".",
    to: PathText | Mapping[str, Any] | None = None,
    destination_file: PathText | None = None,
    configuration: Mapping[str, str] | PathText | None = None,
    state: State | None = None,
    state_file: PathText | None = None,
    naming: str | None = None,
    coalesce: bool = False,
    retain: Literal["all", "none"] = "all",
    quiet: bool = False,
) -> Result:
    """Runs `source`, or else the project's `connector.py`, with the log and the state in the project's `files/`.

    `to` is a DuckDB file (by default `files/warehouse.db`), `iceberg:DIR`, a `.json` destination file, or such a
    file's content. `destination_file` names a destination file whatever its suffix.
    `configuration` is a dict, or a file's path from the project. `state` is used in place of the state file's.
    Bad arguments and a project that is in use raise `OplogError`. A sync that fails returns a result that says so.
    """
    folder = Project(project)
    if retain not in ("all", "none"):
        raise OplogError(f"retain must be 'all' or 'none', not {retain!r}.")
    console = Console(is_quiet=quiet)
    source = source or ProjectSource(folder.folder, console)
    destination: Destination = DuckDBFile(str(folder.warehouse))
    if isinstance(to, str | os.PathLike):
        destination = destination_from(to, folder.folder, console)
    elif (catalog := destination_file if to is None else to) is not None:
        destination = catalog_from(catalog, folder.folder, console)
    if isinstance(configuration, Mapping):
        values = checked_configuration(configuration, "the configuration")
    else:
        values = project_configuration(folder, configuration)
    state_path, piped_state = project_state(folder, state_file, is_needed=state is None)
    settings = RunSettings(
        folder,
        destination,
        values,
        state_path,
        piped_state if state is None else checked_state(state, "the state"),
        naming_named(naming or os.environ.get("FIVETRAN_NAMING")),
        coalesce,
        retain,
        key_from_environment(),
    )
    result = Run(_InItsOwnPackages(source), settings, console).execute()
    console.print("\n".join(summary(result)))
    return result


class _InItsOwnPackages:
    def __init__(self, source: Source) -> None:
        self.schema = their_packages()(source.schema)
        self.update = their_packages()(source.update)


def reset(project: PathText = ".") -> bool:
    """Removes the project's `files/`, with the log, the state and `warehouse.db`. False if there was none."""
    folder = Project(project)
    if not folder.files.exists():
        return False
    folder.reset()
    return True
