"""The commands that take a destination to a checkpoint, with no connector."""

from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.imports import do_without_pandas
from oplog.words import counted


@click.command("replay")
@click.option("--to", metavar="DEST", required=True, help=options.DESTINATION_HELP)
@click.option("--until", type=int, metavar="N", help="Stop after checkpoint N.")
@click.option("--table", "tables", metavar="T", multiple=True, help="Only this table; may be repeated.")
@options.naming
@options.coalesce
@click.option("--current-schema", is_flag=True, help="Take keys and types from today's schema(), not the logged ones.")
@click.option("--configuration", metavar="F", help="For that schema(). [default: configuration.json]")
@options.of_a_query
def replay(as_json: bool, **settings: Any) -> None:
    """Fold the log into a destination, from where that destination is."""
    if not settings["current_schema"]:
        do_without_pandas()
    with output.answer(as_json) as show:
        replayed = api.replay(**settings)
        did = f"Replayed {counted(replayed.checkpoints, 'checkpoint')} ({counted(replayed.rows, 'row')})"
        headline = did if replayed.checkpoints else "Nothing to replay"
        show(replayed, [f"{headline}: {replayed.destination} is at checkpoint {replayed.last}.", replayed.where])
