"""Times whole processes, and checks the rows that they leave."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psutil
import pyarrow as pa

HERE = Path(__file__).parent
ICEBERG = ("run", "--to", "iceberg:files/lake")
_OWN_WORKLOADS = ("load", "inferred", "bulk", "chatty", "changes")


@dataclass
class Timing:
    seconds: float
    peak_mb: float  # Of the process and its children together.
    output: str


def timed(folder: Path, module: str, *arguments: object, env: dict[str, str] | None = None) -> Timing:
    environment = os.environ | {"PYTHONPATH": str(HERE.parent), "DO_NOT_TRACK": "1"} | (env or {})
    peak_bytes, done = [0], threading.Event()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        started = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
        )

        def watch() -> None:
            family, polls = [process], 0
            while not done.wait(0.05):
                with suppress(psutil.Error):
                    if (polls := polls + 1) % 40 == 3:
                        family = [process, *process.children()]
                    peak_bytes[0] = max(peak_bytes[0], sum(member.memory_info().rss for member in family))

        threading.Thread(target=watch, daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - started
        done.set()
        output.seek(0)
        timing = Timing(seconds, peak_bytes[0] / 2**20, output.read())
    if status:
        raise SystemExit(f"{module} {arguments} failed:\n{timing.output[-3000:]}")
    return timing


def median_of(repeats: int, measure: Callable[[], Timing]) -> Timing:
    timings = [measure() for _ in range(repeats)]
    return Timing(statistics.median(t.seconds for t in timings), max(t.peak_mb for t in timings), timings[-1].output)


def sync(
    project: Path, workload: str, rows: int, *command: str, env: dict[str, str] | None = None, **more: int
) -> Timing:
    """Runs a workload in `project`, on top of what is there."""
    project.mkdir(exist_ok=True)
    shutil.copy(HERE / ("workloads" if workload in _OWN_WORKLOADS else "shapes") / "connector.py", project)
    configuration = {"workload": workload, "rows": rows, **more}
    (project / "configuration.json").write_text(json.dumps({name: str(value) for name, value in configuration.items()}))
    return timed(project, "oplog", *(command or ["debug"]), env=env)


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def totals(place: Path, expressions: str) -> tuple[object, ...]:
    """Over every `users` table in a DuckDB file or a local Iceberg catalog, read without oplog."""
    with duckdb.connect() as db:
        if place.is_dir():
            from pyiceberg.catalog.sql import SqlCatalog

            catalog = SqlCatalog("oplog", uri=f"sqlite:///{place}/catalog.db", warehouse=place.as_uri())
            users: pa.Table = catalog.load_table("tester.users").scan().to_arrow()
            return db.from_arrow(users).aggregate(expressions).fetchall()[0]
        db.execute(f"attach '{place}' as checked (read_only)")
        names = db.sql(
            "select table_name from duckdb_tables() where schema_name = 'tester' and table_name like 'users%'"
        )
        union = " union all ".join(f"from checked.tester.{name}" for (name,) in names.fetchall())
        return db.sql(f"select {expressions} from ({union})").fetchall()[0]


def check_loaded(place: Path, rows: int) -> None:
    expressions = """
        count(distinct id), count(*), sum(amount), sum(qty), count_if(active),
        count_if(name = 'user ' || (amount * 4)::bigint),
        sum(second(updated_at)), sum((meta::json->>'k')::int)
    """
    numbers = range(rows)
    sums = sum(numbers) / 4, sum(i % 1000 for i in numbers), len(numbers[::3]), rows
    expected = rows, rows, *sums, sum(i % 47 + 10 for i in numbers), sum(i % 7 for i in numbers)
    check(place, expressions, expected)


def check_changed(place: Path, table_rows: int, changes: int) -> None:
    """The workload's keys are all different, as long as there are fewer changes than rows."""
    expressions = "count(*), count_if(qty = -1), count_if(qty = -2), count_if(_fivetran_deleted)"
    check(place, expressions, (table_rows, changes * 6 // 10, changes * 3 // 10, changes // 10))


def check(place: Path, expressions: str, expected: tuple[object, ...]) -> None:
    if (found := totals(place, expressions)) != expected:
        raise SystemExit(f"wrong rows in {place}: {expressions} gave {found}, not {expected}")
