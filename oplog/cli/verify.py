import sys
from collections.abc import Iterator
from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.cli.diff import table_lines
from oplog.words import counted


@click.command("verify")
@click.option("--against", metavar="DEST", help="Also compare this destination with a fresh replay.")
@options.of_a_query
def command(as_json: bool, **settings: Any) -> None:
    """Check every frame of the log. Changes nothing; exits 1 on damage."""
    with output.answer(as_json) as show:
        verification = api.verify(**settings)
        show(verification, _lines(verification))
    sys.exit(0 if verification.sound else 1)


def _lines(verification: Any) -> Iterator[str]:
    log, against = verification.log, verification.against
    if log.damage:
        yield f"Error: {log.damage.message}"
        return
    yield f"The log is sound: {counted(log.frames, 'frame')}, up to checkpoint {log.last_checkpoint}."
    if log.torn_tail_bytes:
        yield f"It has a torn tail of {counted(log.torn_tail_bytes, 'byte')}, never durable, which the next run cuts."
    if against:
        lag = f" It is {counted(against.behind, 'checkpoint')} behind the log." if against.behind else ""
        verdict = "differs from" if against.differences else "equals"
        yield f"{against.destination} {verdict} a fresh replay to checkpoint {against.checkpoint}.{lag}"
        yield from table_lines(against.differences)
