from pathlib import Path

import click

from oplog import api
from oplog.cli import options


@click.command("reset")
@click.argument("project", default=".")
@options.yes
def command(project: str, yes: bool) -> None:
    """Remove files/, so that the next run starts afresh."""
    files = Path(project).resolve() / "files"
    contents = "the state, warehouse.db, and the log, which goes with them and cannot be replayed afterwards"
    if files.exists() and not yes:
        options.confirm(f"Remove {files}? It holds {contents}.")
    click.echo(f"Removed {files}: {contents}." if api.reset(project) else f"There is no {files} to remove.")
