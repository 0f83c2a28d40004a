from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.words import counted, size_text
from replay.retention import PrunePlan


@click.command("prune")
@click.option("--before", type=int, metavar="N", help="Only segments that end before checkpoint N.")
@click.option("--older-than", metavar="AGE", help="Only segments older than this, such as 30d or 12h.")
@click.option("--even-if-needed", is_flag=True, help="Also those that a known destination still lacks.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@options.project
@options.yes
def command(dry_run: bool, yes: bool, **settings: Any) -> None:
    """Delete old segments of the log. Syncs go on as before."""

    def approve(plan: PrunePlan) -> bool:
        lines = [
            f"{label} lacks some of these checkpoints, and would have to start again from an empty state."
            if settings["even_if_needed"]
            else f"Keeping what {label} still lacks. Replay to it first, or pass --even-if-needed."
            for label in plan.needed_by
        ]
        segments = f"{counted(plan.segments, 'segment')} ({size_text(plan.size_bytes)})"
        going = f"{segments} would go, up to checkpoint {plan.last_checkpoint}."
        lines.append(
            f"{going} Replays that need them will be refused." if plan.segments else "No whole segment can go."
        )
        output.show(False, None, lines)
        if plan.segments and not dry_run and not yes:
            options.confirm("Delete them?")
        return not dry_run

    plan = api.prune(**settings, approve=approve)
    if plan.segments and not dry_run:
        click.echo(f"Deleted {counted(plan.segments, 'segment')}.")
