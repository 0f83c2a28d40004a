"""Looks after the Iceberg tables of a destination."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from oplog.api.console import Console
from oplog.api.destinations import catalog_from, destination_from
from oplog.api.location import PathText
from oplog.api.upkeep import seconds_in
from oplog.errors import OplogError
from state.scratch import scratch_folder
from writers.destination import Destination, DuckDBFile, LocalIceberg, open_iceberg

if TYPE_CHECKING:
    from writers.iceberg.upkeep import TableUpkeep


def maintain(
    to: PathText | None = None,
    *,
    project: PathText = ".",
    older_than: str = "5d",
    on_table: Callable[["TableUpkeep"], None] = lambda table: None,
) -> "list[TableUpkeep]":
    """Compacts each table in full, expires snapshots `older_than` an age, and deletes the files that only they used.

    `to` is `iceberg:DIR` or a destination file, by default the project's `destination.json`. No log is needed.
    """
    from writers.iceberg import local, upkeep

    folder, console, age_seconds = Path(project).resolve(), Console(), seconds_in(older_than)
    destination: Destination
    if to is None:
        destination = catalog_from(folder / "destination.json", folder, console)
    else:
        destination = destination_from(to, folder, console)
    if isinstance(destination, DuckDBFile):
        raise OplogError(
            f"{destination.label} is a DuckDB file, which needs no upkeep. Give iceberg:DIR or a .json file."
        )
    if isinstance(destination, LocalIceberg) and not Path(destination.folder, local.CATALOG_FILE).exists():
        raise OplogError(f"there is no Iceberg catalog in {destination.folder}. Check the path.")
    tables = []
    with (
        scratch_folder() as scratch,
        closing(open_iceberg(destination, "", scratch)) as writer,
    ):
        for table in upkeep.maintain(writer, age_seconds):
            tables.append(table)
            on_table(table)
    return tables
