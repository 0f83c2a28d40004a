"""An explanation on one screen."""

import json
from collections.abc import Iterator, Mapping

from oplog.words import checkpoint_range, counted, shortened, time_text
from replay.findings.tally import finding_lines
from replay.postmortem.explanation import Explanation

_ENDINGS = {
    "succeeded": "succeeded",
    "failed": "failed",
    "interrupted": "was interrupted",
    "killed": "was killed, or the machine stopped: it never logged its end",
    "running": "is still running",
}
_LISTED_MAX = 6
_ERROR_LINES_MAX = 6


def explanation_lines(explanation: Explanation, *, with_values: bool = True) -> Iterator[str]:
    """Without values there are no rows, no states and no error text."""
    e = explanation
    started = f"started {time_text(e.started)}, " if e.started else ""
    yield f"Run {e.run} {_ENDINGS[e.outcome]}."
    yield f"  {started}last logged {time_text(e.last_heard)}, into {e.destination}"
    if e.line:
        yield f"  on line {e.line}, from {f'checkpoint {e.parent}' if e.parent else 'nothing'}, with {e.state_file}"
    yield f"  {counts_text(e.counts)}"
    if e.error and with_values:
        yield ""
        yield "Error: " + "\n  ".join(shortened(line, 400) for line in e.error.splitlines()[:_ERROR_LINES_MAX])
    if e.location:
        yield f"  at {e.location if with_values else e.location.partition(': ')[0]}"
    if e.offending_row is not None and with_values:
        yield f"  offending row: {_json(e.offending_row)}"

    yield ""
    yield f"Last committed checkpoint: {e.checkpoint or 'none'}"
    if with_values:
        yield f"  state: {_json(e.state)}"
    if e.waiting:
        yield f"Waiting in the log, not committed yet: {checkpoint_range(e.waiting[0], e.waiting[-1])}"
    if e.set_aside:
        yield f"Set aside, so that no replay applies them: {checkpoint_range(e.set_aside[0], e.set_aside[-1])}"
    if e.never_applied:
        yield (
            "Emitted since, and not checkpointed yet:"
            if e.outcome == "running"
            else "Emitted after it, and never applied:"
        )
        yield from (
            f"  {table}: {counts_text(counts)}" for table, counts in list(e.never_applied.items())[:_LISTED_MAX]
        )
        if len(e.never_applied) > _LISTED_MAX:
            yield f"  and {counted(len(e.never_applied) - _LISTED_MAX, 'more table')}"
    if e.last_operations and with_values:
        yield "  the last of them:"
        yield from (f"    {operation.op} {operation.table} {_json(operation.data)}" for operation in e.last_operations)

    if e.warnings and with_values:
        yield from ("", f"{counted(len(e.warnings), 'warning')}; the last: {shortened(e.warnings[-1])}")
    if e.findings:
        yield from ("", "Findings:")
        yield from (f"  {line}" for line in finding_lines(e.findings, _LISTED_MAX, with_examples=with_values))
    yield from ("", e.next_run)
    if e.next_state is not None:
        yield f"  state: {_json(e.next_state) if with_values else '(left out)'}"


def counts_text(counts: Mapping[str, int]) -> str:
    parts = (counted(count, name.removesuffix("s").replace("_", " ")) for name, count in counts.items() if count)
    return ", ".join(parts) or "no operations"


def _json(value: object) -> str:
    return shortened(json.dumps(value, ensure_ascii=False))
