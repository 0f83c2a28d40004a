"""A run's rows a second, from checkpoint to checkpoint, as SVG."""

from replay.postmortem.timeline import RunEntry

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 900, 170, 110, 12, 22
_BARS_MAX = 200


def throughput_chart(run: RunEntry) -> str:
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
    return f"""<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Rows a second over the run">
{"".join(shapes)}
<line x1="{_LEFT}" y1="{base}" x2="{_WIDTH}" y2="{base}"/>
<text x="{_LEFT - 8}" y="{_TOP + 4}" text-anchor="end">{peak:,.0f} rows/s</text>
<text x="{_LEFT - 8}" y="{base}" text-anchor="end">0</text>
<text x="{_LEFT}" y="{_HEIGHT - 4}">start</text>
<text x="{_WIDTH}" y="{_HEIGHT - 4}" text-anchor="end">{total:,.2f} s</text>
</svg>"""
