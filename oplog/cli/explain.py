from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.imports import do_without_pandas
from replay.postmortem.explanation_text import explanation_lines


@click.command("explain")
@click.argument("run", type=int, required=False)
@options.of_a_query
def command(as_json: bool, **settings: Any) -> None:
    """Say how a run ended, what was kept, and what the next will do."""
    do_without_pandas()
    explanation = api.explain(**settings)
    output.show(as_json, explanation, explanation_lines(explanation))
