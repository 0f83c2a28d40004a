"""Prints a query's result."""

import csv
import json
from collections.abc import Iterator
from typing import Any, TextIO

import msgspec
import pyarrow as pa

from oplog.cli.output import as_json_text
from oplog.run.console import printable
from oplog.words import counted
from replay.postmortem.query import JSON_COLUMN
from replay.rules.canonical import as_it_reads


def write_json(table: pa.Table, stream: TextIO) -> None:
    is_json = [field.metadata == JSON_COLUMN for field in table.schema]
    stream.write("[")
    for number, row in enumerate(_rows(table)):
        values = (json.loads(value) if value and nested else value for value, nested in zip(row, is_json, strict=True))
        stream.write(f"{',' if number else ''}\n  {as_json_text(dict(zip(table.column_names, values, strict=True)))}")
    stream.write("\n]\n")


def write_csv(table: pa.Table, stream: TextIO) -> None:
    shown = printable if stream.isatty() else str
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(shown, table.column_names))
    writer.writerows(["" if value is None else shown(_text(value)) for value in row] for row in _rows(table))


def write_table(table: pa.Table, stream: TextIO) -> None:
    cells = [
        table.column_names,
        *(["NULL" if value is None else _text(value) for value in row] for row in _rows(table)),
    ]
    cells = [[printable(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    heading, *lines = (" | ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    rule = "-+-".join("-" * width for width in widths)
    print(heading, rule, *lines, f"({counted(table.num_rows, 'row')})", sep="\n", file=stream)


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(10_000):
        yield from zip(*(as_it_reads(column).to_pylist() for column in batch.columns), strict=True)


def _text(value: object) -> str:
    plain = value if isinstance(value, float) else msgspec.to_builtins(value, enc_hook=str)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
