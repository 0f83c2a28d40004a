from collections.abc import Iterable, Iterator
from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.imports import do_without_pandas
from oplog.words import shortened


@click.command("diff")
@click.argument("first", metavar="A", type=int)
@click.argument("second", metavar="B", type=int)
@click.option(
    "--limit", type=click.IntRange(0), default=20, metavar="N", help="Rows to list of each kind. [default: 20]"
)
@options.of_a_query
def command(as_json: bool, **settings: Any) -> None:
    """Show what changed between two checkpoints. 0 is before the first."""
    do_without_pandas()
    difference = api.diff(**settings)
    output.show(as_json, difference, table_lines(difference.tables) if difference.tables else ["Nothing changed."])


def table_lines(tables: Iterable[Any]) -> Iterator[str]:
    for table in tables:
        yield f"{table.table}: {table.added:,} added, {table.changed:,} changed, {table.deleted:,} deleted"
        yield from (f"  {change}" for change in table.schema_changes)
        for row in table.rows:
            key = " ".join(f"{name}={_value(value)}" for name, value in row.key.items())
            sides = [side for side in (row.before, row.after) if side]
            values = ", ".join(f"{n}: {' -> '.join(_value(side[n]) for side in sides)}" for n in row.before | row.after)
            yield f"  {row.change:<7} {key}  {shortened(values, 300)}".rstrip()
        if unlisted := table.added + table.changed + table.deleted - len(table.rows):
            yield f"  and {unlisted:,} more"


def _value(value: object) -> str:
    return shortened(output.as_json_text(value, ensure_ascii=False), 80)
