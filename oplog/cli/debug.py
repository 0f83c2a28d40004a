import sys
from typing import Any

import click

from oplog import api
from oplog.cli import options


@click.command("debug")
@options.of_a_sync
def command(**settings: Any) -> None:
    """Run a connector into files/warehouse.db."""
    sys.exit(api.sync(**settings).exit_status)
