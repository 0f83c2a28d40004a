import sys
from typing import Any

import click

from oplog import api
from oplog.cli import options
from oplog.imports import do_without_pandas


@click.command("sql")
@click.argument("query")
@click.option("--at", type=int, metavar="N", help="The tables as they stood at checkpoint N. [default: the last]")
@click.option("--csv", "as_csv", is_flag=True, help="Answer in CSV.")
@options.of_a_query
def command(as_json: bool, as_csv: bool, **settings: Any) -> None:
    """Run DuckDB SQL over the log's tables, and over oplog.ops."""
    if as_json and as_csv:
        raise click.UsageError("give either --json or --csv, not both")
    do_without_pandas()
    from oplog.cli import tabular

    write = tabular.write_json if as_json else tabular.write_csv if as_csv else tabular.write_table
    write(api.sql(**settings), sys.stdout)
