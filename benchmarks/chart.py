"""The comparison with dlt as an SVG."""

from collections.abc import Sequence

from benchmarks.sections import Figure

_WIDTH, _LEFT, _RIGHT, _ROW = 720, 150, 130, 52


def chart(figures: Sequence[Figure]) -> str:
    """Each pair has its own scale, on which dlt's time is the full width."""
    parts = []
    for number, figure in enumerate(figures):
        top, full = 14 + number * _ROW, _WIDTH - _LEFT - _RIGHT
        parts.append(f'<text x="{_LEFT - 10}" y="{top + 23}" text-anchor="end">{figure.what.replace("`", "")}</text>')
        for offset, name, seconds, colour in [
            (0, "oplog", figure.ours, "#2f6fc4"),
            (20, "dlt", figure.theirs, "#a9aeb6"),
        ]:
            width = full * seconds / figure.theirs
            parts.append(f'<rect x="{_LEFT}" y="{top + offset}" width="{width:.0f}" height="17" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 6:.0f}" y="{top + offset + 13}">{name} {seconds:.3g} s</text>')
    size = f'width="{_WIDTH}" height="{14 + len(figures) * _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
