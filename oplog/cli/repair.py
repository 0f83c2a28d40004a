import click

from oplog import api
from oplog.cli import options, output
from oplog.words import checkpoint_range, shortened, size_text
from replay.repair import RepairPlan


@click.command("repair")
@options.project
@options.yes
def command(project: str, yes: bool) -> None:
    """Move the log's damaged part aside, so that syncs run again."""

    def approve(plan: RepairPlan) -> bool:
        first, last = plan.last_good_checkpoint + 1, plan.last_lost_checkpoint
        lost = checkpoint_range(first, last) if first <= last else "no checkpoint"
        lines = [
            f"The log is damaged in {plan.damage.file} at offset {plan.damage.offset}.",
            f"It would lose {size_text(plan.lost_bytes)}, with {lost}.",
            f"That part would be moved to {plan.moved_to}. No destination would be changed.",
            *(
                f"{name} would go back to {shortened(state)}, so that the next run fetches those rows again."
                for name, state in plan.rewinds.items()
            ),
        ]
        output.show(False, None, lines)
        if not yes:
            options.confirm("Repair it?")
        return True

    plan = api.repair(project=project, approve=approve)
    click.echo("Repaired. Run the connector again." if plan else "The log is sound; there is nothing to repair.")
