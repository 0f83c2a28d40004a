"""Lays rows out as a table of text."""

from collections.abc import Iterable, Iterator, Sequence

from rich.box import Box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table

from oplog.run.console import printable

# Bars between the columns and a rule under the headings, in ASCII so that any terminal or file can hold them.
_BOX = Box("    \n  | \n -+ \n  | \n    \n    \n  | \n    \n", ascii=True)
_BAR_AND_PADDING_CHARACTERS = 3


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Each row is one line, however wide, so that no value is cut and `grep` finds whole rows."""
    columns = [list(map(_on_one_line, column)) for column in zip(headings, *rows, strict=True)]
    if not columns:
        return
    widths = [max(1, *map(cell_len, column)) for column in columns]
    # The edges are padded and then trimmed, since versions of rich differ over the widths when they are not.
    table = Table(box=_BOX, show_edge=False)
    for (heading, *_), width in zip(columns, widths, strict=True):
        table.add_column(_cell([heading]), width=width)
    if len(columns[0]) > 1:
        # One tall cell for each column, since rich takes many times longer over a cell for each value.
        table.add_row(*(_cell(values) for _, *values in columns))
    console = Console(width=sum(width + _BAR_AND_PADDING_CHARACTERS for width in widths), legacy_windows=False)
    for line in console.render_lines(table, pad=False):
        yield "".join(segment.text for segment in line)[1:-1].rstrip()


def _cell(lines: Iterable[str]) -> Segments:
    return Segments(map(Segment, lines), new_lines=True)


def _on_one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
