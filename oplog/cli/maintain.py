import sys
from typing import TYPE_CHECKING, Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.words import counted

if TYPE_CHECKING:
    from writers.iceberg.upkeep import TableUpkeep


@click.command("maintain")
@click.option("--to", metavar="DEST", help="A .json destination file, or iceberg:DIR. [default: destination.json]")
@click.option(
    "--older-than",
    metavar="AGE",
    default="5d",
    show_default=True,
    help="Expire older snapshots; 0s keeps only the last.",
)
@options.project
@click.option("--json", "as_json", is_flag=True, help="Answer in JSON.")
def command(as_json: bool, **settings: Any) -> None:
    """Compact Iceberg tables, expire their old snapshots, and delete the files that only those used."""
    with output.answer(as_json) as show:
        tables = api.maintain(**settings, on_table=lambda table: output.show(False, None, [_line(table)]))
        show(tables, [] if tables else ["This destination has no table that oplog wrote."])
    sys.exit(1 if any(table.refusal for table in tables) else 0)


def _line(table: "TableUpkeep") -> str:
    if table.refusal:
        return f"{table.table}: left alone: {table.refusal}"
    return (
        f"{table.table}: from {counted(table.files_before, 'file')} to {table.files_after:,}; expired "
        f"{counted(table.expired_snapshots, 'snapshot')}; deleted {counted(table.deleted_files, 'unused file')}"
    )
