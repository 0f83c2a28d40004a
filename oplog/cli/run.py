from pathlib import Path
from typing import Any

import click

from oplog.cli import options
from oplog.cli.syncing import sync_and_exit


@click.command("run")
@options.of_a_sync
@click.option("--destination-file", metavar="F", help="An Iceberg catalog's settings. [default: destination.json]")
@click.option("--to", metavar="DEST", help=options.DESTINATION_HELP)
@options.coalesce
def command(destination_file: str | None, to: str | None, **settings: Any) -> None:
    """Run a connector into Iceberg, or another destination."""
    if destination_file and to:
        raise click.UsageError("give either --to or --destination-file, not both")
    file = None if to else destination_file or Path(settings["project"], "destination.json")
    sync_and_exit(to=to, destination_file=file, **settings)
