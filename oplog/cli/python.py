import click

from oplog.sdk.script import run_script


@click.command("python", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(script: str, arguments: tuple[str, ...]) -> None:
    """Run a script that ends with connector.debug(), as it is."""
    run_script(script, arguments)
