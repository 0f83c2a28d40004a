import click

from oplog import api
from oplog.cli import output
from oplog.log.cipher import KEY_FILE_VARIABLE


@click.command("keygen")
@click.argument("file")
def command(file: str) -> None:
    """Write a new key for encrypting logs."""
    api.keygen(file)
    advice = f"Set {KEY_FILE_VARIABLE} to that path to use it, and keep a copy: without it, the log cannot be read."
    output.show(False, None, [f"Wrote a key to {file}. {advice}"])
