from typing import Any

import click

from oplog.cli import options
from oplog.cli.syncing import sync_and_exit


@click.command("debug")
@options.of_a_sync
def command(**settings: Any) -> None:
    """Run a connector into files/warehouse.db."""
    sync_and_exit(**settings)
