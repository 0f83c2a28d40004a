import click

from oplog.sdk.official.command import run_official


@click.command("fivetran", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Run the official SDK's command line on this engine."""
    run_official(arguments)
