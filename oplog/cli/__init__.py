"""The `oplog` command. Each subcommand is a module here, imported only when it is used."""

import importlib
import io
import sys
from typing import Any

import click

from oplog import __version__
from oplog.api.isolation import our_packages
from oplog.errors import OplogError

COMMANDS = (
    "debug",
    "run",
    "reset",
    "replay",
    "maintain",
    "explain",
    "status",
    "log",
    "history",
    "sql",
    "diff",
    "report",
    "verify",
    "repair",
    "prune",
    "keygen",
    "python",
    "fivetran",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"oplog.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (OplogError, OSError) as error:
            from oplog.api.console import printable

            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="oplog %(version)s")
def cli() -> None:
    """Run Fivetran Connector SDK connectors through a replayable log, into DuckDB or Iceberg."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with our_packages():
        cli(prog_name="oplog")
