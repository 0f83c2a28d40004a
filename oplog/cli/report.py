from typing import Any

import click

from oplog import api
from oplog.cli import options
from oplog.cli.output import show
from oplog.imports import do_without_pandas


@click.command("report")
@click.option("-o", "--output", metavar="FILE", default="oplog-report.html", help="[default: oplog-report.html]")
@click.option("--no-values", is_flag=True, help="Leave out row values, states and error text.")
@options.of_a_query
def command(as_json: bool, no_values: bool, **settings: Any) -> None:
    """Write one HTML page about the last run, to attach to a ticket."""
    do_without_pandas()
    path = api.report(values=not no_values, **settings)
    advice = "" if no_values else " It holds rows, states and error text; --no-values leaves them out."
    show(as_json, {"path": str(path)}, [f"Wrote {path}.{advice}"])
