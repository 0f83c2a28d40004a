"""Reads what a measured process has stored, without oplog. A figure counts only if the rows are right."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb

from benchmarks import workloads

Tables = dict[str, duckdb.DuckDBPyRelation]


@contextmanager
def opened(place: Path) -> Iterator[Tables]:
    """The tables of the schema `tester`, in a DuckDB file or a local Iceberg catalog."""
    with duckdb.connect() as db:
        if place.is_dir():
            from pyiceberg.catalog.sql import SqlCatalog

            catalog = SqlCatalog("oplog", uri=f"sqlite:///{place}/catalog.db", warehouse=place.as_uri())
            names = catalog.list_tables("tester")
            yield {name[-1]: db.from_arrow(catalog.load_table(name).scan().to_arrow()) for name in names}
        else:
            db.execute(f"attach '{place}' as checked (read_only)")
            names = db.sql("select table_name from duckdb_tables() where schema_name = 'tester'").fetchall()
            yield {name: db.sql(f"from checked.tester.{name}") for (name,) in names}


def expect(what: object, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"wrong rows in {what}: found {found}, not {expected}")


def check_totals(place: Path, expressions: str, expected: tuple[float, ...]) -> None:
    """The aggregates, added up over every table whose name starts with `users`."""
    with opened(place) as tables:
        totals = [
            table.aggregate(expressions).fetchall()[0] for name, table in tables.items() if name.startswith("users")
        ]
    expect(f"{place}, by {expressions}", tuple(map(sum, zip(*totals, strict=True))), expected)


def check_users(place: Path, rows: int) -> None:
    expressions = """
        count(distinct id), count(*), sum(amount), sum(qty), count_if(active),
        count_if(name = 'user ' || (amount * 4)::bigint),
        sum(second(updated_at)), sum((meta::json->>'k')::int)
    """
    check_totals(place, expressions, _users_totals(rows))


def check_changed(place: Path, table_rows: int, changes: int) -> None:
    """The workload's keys are all different, as long as there are fewer changes than rows."""
    expressions = "count(*), count_if(qty = -1), count_if(qty = -2), count_if(_fivetran_deleted)"
    check_totals(place, expressions, (table_rows, changes * 6 // 10, changes * 3 // 10, changes // 10))


def check_crm(place: Path | Tables, rows: int, page_rows: int = 100, widening: float = 1) -> None:
    """Each table's rows, keys and values are counted, and one column is added up."""
    if isinstance(place, Path):
        with opened(place) as tables:
            return check_crm(tables, rows, page_rows, widening)
    for name, expected in _crm_totals(rows, page_rows, widening).items():
        fields = [column for column in place[name].columns if column.startswith("field")]
        first = next(column for column in fields if column.rpartition("ame")[2].lstrip("_") == "0")
        counts = ", ".join(f"count({column})" for column in fields)
        found = place[name].aggregate(f"count(*), count(distinct id), list_sum([{counts}]), sum({first})").fetchall()[0]
        expect(name, found, (expected["rows"], expected["rows"], expected["values"], expected["first"]))
    return None


@cache
def _users_totals(rows: int) -> tuple[float, ...]:
    numbers = range(rows)
    sums = sum(numbers) / 4, sum(i % 1000 for i in numbers), len(numbers[::3]), rows
    return rows, rows, *sums, sum(i % 47 + 10 for i in numbers), sum(i % 7 for i in numbers)


@cache
def _crm_totals(rows: int, page_rows: int, widening: float) -> dict[str, Counter[str]]:
    totals: dict[str, Counter[str]] = {}
    for table, _, records in workloads.imported("crm").pages(rows, page_rows, widening):
        totals.setdefault(table, Counter()).update(
            rows=len(records),
            values=sum(value is not None for record in records for value in record.values()) - len(records),
            first=sum(record["fieldName0"] for record in records),
        )
    return totals
