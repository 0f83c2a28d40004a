"""One HTML page that tells a log's story. It loads nothing and runs nothing, and all users' text is escaped."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from html import escape
from importlib.resources import files

from msgspec.structs import replace

from oplog.errors import OplogError
from oplog.log.reader import Log
from oplog.model import DELETED, SYNCED
from oplog.words import counted, shortened, time_text
from replay.choices import logged_naming
from replay.load.loader import LoadOptions
from replay.load.narration import describe_reshaping
from replay.load.scratch import ScratchTables
from replay.postmortem.explanation import Explanation
from replay.postmortem.explanation_text import counts_text, explanation_lines
from replay.postmortem.timeline import RunSummary
from state.scratch import scratch_folder

_RUNS_MAX = 30
_CHECKPOINTS_MAX = 100


def render_report(log: Log, explanation: Explanation, runs: Sequence[RunSummary], head: int, with_values: bool) -> str:
    headline, *story = explanation_lines(replace(explanation, findings=[]), with_values=with_values)
    style = files("replay.postmortem").joinpath("report.css").read_text(encoding="utf-8")
    explained = next(run for run in runs if run.run == explanation.run)
    traceback = explanation.traceback if with_values else ""
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>oplog: {escape(headline)}</title><style>{style}</style></head><body>",
        f'<h1 class="{explanation.outcome}">{escape(headline)}</h1>',
        "" if with_values else '<p class="quiet">Row values, states and error text are left out.</p>',
        f"<pre>{escape(chr(10).join(story))}</pre>",
        f"<details><summary>Traceback</summary><pre>{escape(traceback)}</pre></details>" if traceback else "",
        "<h2>Findings</h2>",
        _findings(explanation, with_values),
        f"<h2>Throughput of run {explanation.run}</h2>",
        throughput_chart(explained),
        "<h2>Timeline</h2>",
        *_timeline(runs, explanation.run, with_values),
        "<h2>Tables</h2>",
        *_tables(log, head, with_values),
        "</body></html>",
    ]
    return "\n".join(filter(None, parts))


def _findings(explanation: Explanation, with_values: bool) -> str:
    headings = ["Table", "Column", "Finding", "Count", "Example"]
    rows = [[f.table or "", f.column or "", f.message, f"{f.count:,}", f.example] for f in explanation.findings]
    if not with_values:
        headings, rows = headings[:-1], [row[:-1] for row in rows]
    return _table(headings, rows) or _quiet("None.")


def _timeline(runs: Sequence[RunSummary], explained: int, with_values: bool) -> Iterator[str]:
    if len(runs) > _RUNS_MAX:
        yield _quiet(f"The last {_RUNS_MAX} of {len(runs):,} runs.")
    for run in runs[-_RUNS_MAX:]:
        about = f"{time_text(run.started or run.last_heard)}, {counts_text(run.counts)}, into {run.destination}"
        yield f"<details{' open' if run.run == explained else ''}><summary>"
        yield f'<b class="{run.outcome}">Run {run.run} {run.outcome}</b> {escape(about)}</summary>'
        if len(run.checkpoints) > _CHECKPOINTS_MAX:
            yield _quiet(f"The last {_CHECKPOINTS_MAX} of {len(run.checkpoints):,} checkpoints.")
        rows = [
            (
                f"{c.number}{c.remarks}",
                time_text(c.time),
                counts_text(c.counts | {"checkpoints": 0}),
                "unchanged" if not c.state_changed else shortened(json.dumps(c.state)) if with_values else "changed",
            )
            for c in run.checkpoints[-_CHECKPOINTS_MAX:]
        ]
        yield _table(["Checkpoint", "Time", "Emitted", "State"], rows) or _quiet("No checkpoints.")
        yield "</details>"


def _tables(log: Log, head: int, with_values: bool) -> Iterator[str]:
    with scratch_folder() as scratch, closing(ScratchTables(log, scratch)) as rebuilt:
        try:
            rebuilt.fold(head, LoadOptions(logged_naming(log, head)))
        except OplogError as error:
            yield _quiet(f"The tables cannot be rebuilt from this log{f': {error}' if with_values else '.'}")
            return
        for table in sorted(rebuilt.writer.contents().tables):
            changes = [
                (commit, old, new)
                for commit in rebuilt.reshapings
                for name, old, new in commit.reshaped
                if name == table
            ]
            shape, row_count = changes[-1][2], sum(map(len, rebuilt.writer.read(table)))
            columns = [
                (n, str(t), "key" if n in shape.key else "")
                for n, t in shape.columns.items()
                if n not in (SYNCED, DELETED)
            ]
            history = [
                (str(commit.number), line if old else "created")
                for commit, old, new in changes
                for line in describe_reshaping(table, old, new)
            ]
            yield f'<h3>{escape(str(table))} <span class="quiet">{counted(row_count, "row")}</span></h3>'
            yield f'<div class="pair">{_table(["Column", "Type", ""], columns)}'
            yield f"{_table(['Checkpoint', 'Schema change'], history)}</div>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>\n" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{heading}</th>' for heading in headings)}</tr>\n{body}</table>"


def _quiet(text: str) -> str:
    return f'<p class="quiet">{escape(text)}</p>'


_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 900, 170, 110, 12, 22
_BARS_MAX = 200


def throughput_chart(run: RunSummary) -> str:
    """Each bar is as wide as its checkpoints took, so its area is their rows."""
    if not run.checkpoints:
        return '<p class="quiet">This run has no checkpoints.</p>'
    start = run.started or run.checkpoints[0].time
    total = max((run.last_heard - start).total_seconds(), 1e-6)
    step = -(-len(run.checkpoints) // _BARS_MAX)
    bars, left = [], 0.0
    for first in range(0, len(run.checkpoints), step):
        group = run.checkpoints[first : first + step]
        right = (group[-1].time - start).total_seconds()
        bars.append((left, right, sum(c.rows for c in group) / max(right - left, 1e-6), group[-1]))
        left = right
    peak = max(max(rate for _, _, rate, _ in bars), 1)
    across, up, base = (_WIDTH - _LEFT) / total, (_HEIGHT - _TOP - _BOTTOM) / peak, _HEIGHT - _BOTTOM
    shapes = [
        f'<rect class="{"aside" if last.set_aside else "bar"}" x="{_LEFT + left * across:.1f}" '
        f'y="{base - rate * up:.1f}" '
        f'width="{max((right - left) * across - 1, 1):.1f}" height="{rate * up:.1f}">'
        f"<title>up to checkpoint {last.number}: {rate:,.0f} rows/s</title></rect>"
        for left, right, rate, last in bars
    ]
    return f"""<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Spool a second over the run">
{"".join(shapes)}
<line x1="{_LEFT}" y1="{base}" x2="{_WIDTH}" y2="{base}"/>
<text x="{_LEFT - 8}" y="{_TOP + 4}" text-anchor="end">{peak:,.0f} rows/s</text>
<text x="{_LEFT - 8}" y="{base}" text-anchor="end">0</text>
<text x="{_LEFT}" y="{_HEIGHT - 4}">start</text>
<text x="{_WIDTH}" y="{_HEIGHT - 4}" text-anchor="end">{total:,.2f} s</text>
</svg>"""
