"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _together(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    return lambda command: reduce(lambda decorated, decorate: decorate(decorated), reversed(decorators), command)


DESTINATION_HELP = "A .json destination file, iceberg:DIR, a postgresql:// URL, or any other path for a DuckDB file."

project = click.option("--project", metavar="DIR", default=".", help="The connector's folder. [default: here]")
naming = click.option("--naming", metavar="N", help="fivetran (the default) or source. A destination keeps its first.")
coalesce = click.option("--coalesce", is_flag=True, help="Let waiting checkpoints share an Iceberg commit.")
yes = click.option("--yes", "-y", "--non-interactive", "--force", "yes", is_flag=True, help="Do not ask.")

line = click.option(
    "--state", "state_file", metavar="F", help="Follow this state file's line. [default: the last run's]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Answer in JSON.")

of_a_query = _together(
    project,
    line,
    click.option("--log", metavar="DIR", help="A log's folder, such as one copied from another machine."),
    as_json,
)

of_a_sync = _together(
    click.argument("project", default="."),
    click.option("--configuration", metavar="F", help="A JSON file, from the project. [default: configuration.json]"),
    click.option(
        "--state", "state_file", metavar="F", help="A JSON file, from the project. [default: files/state.json]"
    ),
    naming,
    click.option(
        "--retain",
        metavar="all|none|AGE",
        default="all",
        help=(
            "What to keep of the log: all, nothing once it is loaded, or an age such as 30d, with a base for the rest."
        ),
    ),
    click.option(
        "--resync", is_flag=True, help="Fetch everything again, and mark the rows that do not come as deleted."
    ),
    click.option(
        "--yes", "-y", "yes", is_flag=True, help="Do not ask before a re-sync, or before replacing a recording."
    ),
    click.option("--quiet", "-q", is_flag=True, help="Print only what fails the command, on standard error."),
    click.option("--json", "as_json", is_flag=True, help="Print the result in JSON, and the rest on standard error."),
    click.option(
        "--fail-on", metavar="KIND", multiple=True, help="Exit with 1 on a finding of this kind, or on any. Repeatable."
    ),
)


def confirm(question: str) -> None:
    """Exits unless the user agrees."""
    try:
        is_agreed = click.confirm(question)
    except click.Abort:
        raise click.ClickException("no answer, so nothing was changed. Pass --yes to go on without asking.") from None
    if not is_agreed:
        click.echo("Nothing was changed.")
        raise click.exceptions.Exit(0)
