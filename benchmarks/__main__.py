"""Prints the figures as Markdown: python -m benchmarks [SECTION...] [--chart FILE]"""

import compileall
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.chart import chart
from benchmarks.measure import HERE
from benchmarks.sections import SECTIONS, Figure


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--chart", "chart_file", type=Path, help="Draw the dlt section into this SVG file.")
def main(names: tuple[str, ...], chart_file: Path | None) -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    for package in ("oplog", "replay", "state", "writers"):  # As an installed package would be.
        compileall.compile_dir(HERE.parent / package, quiet=1)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("duckdb", "pyarrow", "pyiceberg", "dlt"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, {libraries}")
    for name in names or SECTIONS:
        print(
            f"\n### {name}\n\n| | oplog | Peak MB | Compared with | | Ratio | Target |\n|---|--:|--:|---|--:|--:|---|"
        )
        figures = []
        with tempfile.TemporaryDirectory() as folder:
            for figure in SECTIONS[name](Path(folder).resolve() / "project"):
                figures.append(figure)
                print(_row(figure, is_speedup=name == "dlt"), flush=True)
        if chart_file and name == "dlt":
            chart_file.write_text(chart(figures))


def _row(figure: Figure, is_speedup: bool) -> str:
    ratio = f"{figure.theirs / figure.ours:.1f}× as fast" if is_speedup else f"{figure.ours / figure.theirs:.2f}×"
    ours, theirs = (f"{value:.3g} {figure.unit}" for value in (figure.ours, figure.theirs))
    peak = f"{figure.peak_mb:.0f}" if figure.peak_mb else ""
    return f"| {' | '.join([figure.what, ours, peak, figure.peer, theirs, ratio, figure.target])} |"


main()
