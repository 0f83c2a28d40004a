import json
from collections.abc import Iterator
from typing import Any

import click

from oplog import api
from oplog.cli import options, output
from oplog.model import State
from oplog.words import shortened, time_text
from replay.postmortem.explanation_text import counts_text
from replay.postmortem.timeline import RunEntry


@click.command("log")
@options.of_a_query
def command(as_json: bool, **settings: Any) -> None:
    """List the runs and their checkpoints."""
    runs = api.runs(**settings)
    output.show(as_json, runs, (line for run in runs for line in _lines(run)) if runs else ["The log holds no run."])


def _lines(run: RunEntry) -> Iterator[str]:
    started = time_text(run.started or run.last_heard)
    yield f"run {run.run}  {started}  {run.outcome}  into {run.destination}  {counts_text(run.counts)}"
    state = run.starting_state
    for checkpoint in run.checkpoints:
        notes = " (closing)" * checkpoint.closing + " (set aside)" * checkpoint.set_aside
        counts = counts_text(checkpoint.counts | {"checkpoints": 0})
        time = f"{checkpoint.time.astimezone():%H:%M:%S}"
        yield f"  checkpoint {checkpoint.number}{notes}  {time}  {counts}  {_change(state, checkpoint.state)}"
        state = checkpoint.state
    if run.error:
        yield f"  {shortened(run.error.splitlines()[0])}"


def _change(before: State, after: State) -> str:
    def shown(state: State, name: str) -> str:
        return shortened(json.dumps(state[name], ensure_ascii=False), 60) if name in state else "(none)"

    changed = [name for name in before | after if before.get(name, ...) != after.get(name, ...)]
    return shortened(", ".join(f"{n}: {shown(before, n)} -> {shown(after, n)}" for n in changed)) or "state unchanged"
