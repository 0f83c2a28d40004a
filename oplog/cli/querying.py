"""The commands that ask about rows: history, sql and diff."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.imports import do_without_pandas
from oplog.printing import difference_lines
from oplog.run.streams import reader_may_leave
from oplog.words import shortened


@click.command("history")
@click.argument("table")
@click.argument("key", metavar="KEY=VALUE...", nargs=-1, required=True)
@options.of_a_query
def history(table: str, key: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """List every operation that touched one row."""
    if malformed := [pair for pair in key if "=" not in pair]:
        raise click.UsageError(f"write {malformed[0]!r} as KEY=VALUE")
    do_without_pandas()
    events = api.history(table, dict(pair.split("=", 1) for pair in key), **settings)
    lines = (line for event in events for line in _event_lines(event))
    output.show(as_json, events, lines if events else [f"No operation touched {' '.join(key)} in {table}."])


def _event_lines(event: Any) -> Iterator[str]:
    place = f"checkpoint {event.checkpoint}" if event.checkpoint else "no checkpoint"
    op = "deferred truncate" if event.op == "truncate" and event.data["deferred"] else event.op
    yield f"run {event.run}, {place}: {op}, {event.effect}" + (
        "" if event.outcome == "applied" else f" ({event.outcome})"
    )
    for column, change in event.changes.items():
        before, after = (shortened(json.dumps(value, ensure_ascii=False)) for value in (change.before, change.after))
        yield f"    {column}: {after}" if event.effect == "inserted" else f"    {column}: {before} -> {after}"


@click.command("sql")
@click.argument("query")
@click.option("--at", type=int, metavar="N", help="The tables as they stood at checkpoint N. [default: the last]")
@click.option("--csv", "as_csv", is_flag=True, help="Answer in CSV.")
@options.of_a_query
def sql(as_json: bool, as_csv: bool, **settings: Any) -> None:
    """Run DuckDB SQL over the log's tables, and over oplog.ops."""
    if as_json and as_csv:
        raise click.UsageError("give either --json or --csv, not both")
    do_without_pandas()
    from oplog.cli import tabular

    write = tabular.write_json if as_json else tabular.write_csv if as_csv else tabular.write_table
    umask = os.umask(0o077)  # What `COPY ... TO` writes has rows in it.
    try:
        table = api.sql(**settings)
    finally:
        os.umask(umask)
    with reader_may_leave(sys.stdout):
        write(table, sys.stdout)
        sys.stdout.flush()


@click.command("diff")
@click.argument("first", metavar="A", type=int)
@click.argument("second", metavar="B", type=int)
@click.option(
    "--limit", type=click.IntRange(0), default=20, metavar="N", help="Rows to list of each kind. [default: 20]"
)
@options.of_a_query
def diff(as_json: bool, **settings: Any) -> None:
    """Show what changed between two checkpoints. 0 is before the first."""
    do_without_pandas()
    difference = api.diff(**settings)
    output.show(as_json, difference, difference_lines(difference.tables) if difference.tables else ["Nothing changed."])
