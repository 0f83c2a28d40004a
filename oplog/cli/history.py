import json
from collections.abc import Iterator
from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.imports import do_without_pandas
from oplog.words import shortened


@click.command("history")
@click.argument("table")
@click.argument("key", metavar="KEY=VALUE...", nargs=-1, required=True)
@options.of_a_query
def command(table: str, key: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """List every operation that touched one row."""
    if malformed := [pair for pair in key if "=" not in pair]:
        raise click.UsageError(f"write {malformed[0]!r} as KEY=VALUE")
    do_without_pandas()
    events = api.history(table, dict(pair.split("=", 1) for pair in key), **settings)
    lines = (line for event in events for line in _lines(event))
    output.show(as_json, events, lines if events else [f"No operation touched {' '.join(key)} in {table}."])


def _lines(event: Any) -> Iterator[str]:
    place = f"checkpoint {event.checkpoint}" if event.checkpoint else "no checkpoint"
    op = "deferred truncate" if event.op == "truncate" and event.data["deferred"] else event.op
    yield f"run {event.run}, {place}: {op}, {event.effect}" + (
        "" if event.outcome == "applied" else f" ({event.outcome})"
    )
    for column, change in event.changes.items():
        before, after = (shortened(json.dumps(value, ensure_ascii=False)) for value in (change.before, change.after))
        yield f"    {column}: {after}" if event.effect == "inserted" else f"    {column}: {before} -> {after}"
