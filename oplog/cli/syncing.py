"""The commands that run a connector: debug, run, python and fivetran."""

import gc
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from oplog import api
from oplog.cli import options
from oplog.run.loader_start import started_early


def sync_and_exit(project: str, yes: bool, **settings: Any) -> NoReturn:
    def approve_resync(warning: str) -> bool:
        if not yes:
            options.confirm(f"{warning} Go on?")
        return True

    with started_early(Path(project).resolve()):
        gc.disable()
        sync, _ = api.sync, api.Sink  # Each name is imported on first use.
        # What we have imported stays to the end, so the collector need not look at it again, even on the way out.
        gc.freeze()
        gc.enable()
        sys.exit(sync(project=project, approve_resync=approve_resync, **settings).exit_status)


@click.command("debug")
@options.of_a_sync
def debug(**settings: Any) -> None:
    """Run a connector into files/warehouse.db."""
    sync_and_exit(**settings)


@click.command("run")
@options.of_a_sync
@click.option("--destination-file", metavar="F", help="An Iceberg catalog's settings. [default: destination.json]")
@click.option("--to", metavar="DEST", help=options.DESTINATION_HELP)
@options.coalesce
def run(destination_file: str | None, to: str | None, **settings: Any) -> None:
    """Run a connector into Iceberg, or another destination."""
    if destination_file and to:
        raise click.UsageError("give either --to or --destination-file, not both")
    file = None if to else destination_file or Path(settings["project"], "destination.json")
    sync_and_exit(to=to, destination_file=file, **settings)


@click.command("python", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def python(script: str, arguments: tuple[str, ...]) -> None:
    """Run a script that ends with connector.debug(), as it is."""
    from oplog.sdk.project import run_script

    run_script(script, arguments)


@click.command("fivetran", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def fivetran(arguments: tuple[str, ...]) -> None:
    """Run the official SDK's command line on this engine."""
    from oplog.sdk.official.command import run_official

    run_official(arguments)
