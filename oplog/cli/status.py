from collections.abc import Iterator
from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.words import checkpoint_range, counted, size_text
from replay.postmortem.status import Status


@click.command("status")
@options.of_a_query
def command(as_json: bool, **settings: Any) -> None:
    """Show the log's size, and how far each destination is behind."""
    status = api.status(**settings)
    output.show(as_json, status, _lines(status))


def _lines(status: Status) -> Iterator[str]:
    size = f"{size_text(status.size_bytes)} in {counted(status.segments, 'segment')}"
    yield f"Log: {status.log} ({size}{', encrypted' * status.encrypted})"
    yield f"Last run: {status.last_run or 'none'}{' (running)' * status.running}"
    yield f"Last checkpoint: {status.last_checkpoint or 'none'}"
    if status.pruned_to:
        yield f"Pruned: {checkpoint_range(1, status.pruned_to)}"
    if status.set_aside:
        yield f"Set aside: {', '.join(checkpoint_range(*numbers) for numbers in status.set_aside)}"
    for known in status.destinations:
        lag = f"{counted(known.behind, 'checkpoint')} behind" if known.behind else "up to date"
        yield f"Destination {known.destination}: at checkpoint {known.checkpoint}, {lag}"
