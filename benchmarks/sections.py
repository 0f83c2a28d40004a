"""The measurements. Each compares two things that were measured in the same run."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import duckdb
import pyarrow as pa

from benchmarks.measure import ICEBERG, Timing, check, check_changed, check_loaded, fresh, median_of, sync, timed
from oplog import api
from oplog.api.location import log_at
from replay.findings.inspector import Inspector
from replay.load.loader import Loader, LoadOptions
from writers.duckdb.writer import DuckDBWriter

MILLION = 1_000_000
WRITERS = {"DuckDB": (("debug",), "files/warehouse.db"), "Iceberg": (ICEBERG, "files/lake")}


@dataclass
class Figure:
    what: str
    ours: float
    peer: str
    theirs: float
    target: str = ""
    peak_mb: float | None = None
    unit: str = "s"


def _loaded(
    folder: Path, workload: str, rows: int, writer: str = "DuckDB", repeats: int = 3, **options: object
) -> Timing:
    command, place = WRITERS[writer]
    timing = median_of(repeats, lambda: sync(fresh(folder), workload, rows, *command, **options))
    if workload in ("wide", "ragged", "sparse"):
        check(folder / place, "count(*), sum(id)", (rows, sum(range(rows))))
    else:
        check_loaded(folder / place, rows)
    return timing


def dlt(folder: Path) -> Iterator[Figure]:
    for peer_workload, rows, own in [
        ("load", MILLION, {"load": "10× or more", "bulk": "10× or more"}),
        ("inferred", MILLION, {"inferred": "8× or more"}),
        ("load", 1, {"load": "3× or more"}),
    ]:
        repeats = 9 if rows == 1 else 1
        peer = median_of(
            repeats, lambda w=peer_workload, n=rows: timed(fresh(folder), "benchmarks.peers.dlt_merge", folder, w, n)
        )
        check_loaded(folder / "warehouse.db", rows)
        for workload, target in own.items():
            ours = _loaded(folder, workload, rows, repeats=max(repeats, 5))
            name = f"`{workload}`, 1M rows" if rows > 1 else "one row"
            yield Figure(name, ours.seconds, f"dlt ({peer.peak_mb:.0f} MB)", peer.seconds, target, ours.peak_mb)


def overheads(folder: Path) -> Iterator[Figure]:
    load = _loaded(folder, "load", MILLION)
    yield Figure(
        "log size on `load`",
        api.status(project=folder).size_bytes / MILLION,
        "the target",
        40,
        "at most 1×",
        unit="B/row",
    )
    yield Figure("findings, in the loader", _findings_seconds(folder), "`load`", load.seconds, "at most 0.05×")
    for name, peer in {
        "the connector alone": "floor",
        "the official SDK's front end alone": "official_front_end",
    }.items():
        alone = median_of(1, lambda peer=peer: timed(folder, f"benchmarks.peers.{peer}", MILLION))
        yield Figure("`load`, 1M rows", load.seconds, name, alone.seconds)
    api.keygen(key := folder.with_name("key"))
    sealed = _loaded(folder, "load", MILLION, env={"OPLOG_KEY_FILE": str(key)})
    yield Figure("`load`, encrypted", sealed.seconds, "`load`", load.seconds, "at most 1.1×")
    chatty = _loaded(folder, "chatty", 10_000)
    appends = timed(folder, "benchmarks.peers.bare_appends", "appended", 10_000)
    yield Figure(
        "`chatty`, 10,000 checkpoints",
        chatty.seconds,
        "`load` and 10,000 synced appends",
        load.seconds + appends.seconds,
        "at most 1×",
    )


def shapes(folder: Path) -> Iterator[Figure]:
    """Each has 8 million values."""
    load = _loaded(folder, "load", MILLION)
    for workload, name, values_a_row in [
        ("wide", "200 columns", 200),
        ("tables", "100 tables", 8),
        ("ragged", "varying columns and NULLs, 8 of 15", 8),
        ("sparse", "varying columns and NULLs, 20 of 200", 20),
        ("keyless", "no key", 8),
        ("text", "random text keys", 8),
        ("threads", "eight threads", 8),
    ]:
        ours = _loaded(folder, workload, 8 * MILLION // values_a_row)
        yield Figure(name, ours.seconds, "`load`", load.seconds, "at most 3×", ours.peak_mb)


def arrow(folder: Path) -> Iterator[Figure]:
    _loaded(folder, "bulk", MILLION, repeats=1)
    with duckdb.connect(folder / "files/warehouse.db") as db:
        table = pa.table(db.sql("select * exclude (_fivetran_synced, _fivetran_deleted) from tester.users"))
    with pa.ipc.new_file(file := str(folder.with_name("users.arrow")), table.schema) as writer:
        writer.write_table(table)
    timings = []
    for way in ("oplog", "duckdb"):
        timings.append(
            median_of(5, lambda way=way: timed(fresh(folder), "benchmarks.peers.arrow_table", folder, file, way))
        )
        check_loaded(folder / "warehouse.db", MILLION)
    yield Figure(
        "an Arrow table, 1M rows", timings[0].seconds, "DuckDB's keyed insert", timings[1].seconds, "at most 2×"
    )


def postmortem(folder: Path) -> Iterator[Figure]:
    sync(small := fresh(folder.with_name("small")), "load", 1)
    load = _loaded(folder, "load", MILLION)
    copy = folder.with_name("copy")
    replay = median_of(3, lambda: timed(folder, "oplog", "replay", "--to", fresh(copy) / "copy.db"))
    check_loaded(copy / "copy.db", MILLION)
    yield Figure("`replay` of `load`", replay.seconds, "`load`", load.seconds, "at most 0.7×", replay.peak_mb)
    history = median_of(3, lambda: timed(folder, "oplog", "history", "users", "id=765432"))
    assert "user 765432" in history.output
    yield Figure("`history` on that log", history.seconds, "`load`", load.seconds, "at most 0.3×")
    for command in ("status", "explain"):
        large, tiny = (median_of(7, lambda p=p, c=command: timed(p, "oplog", c)).seconds for p in (folder, small))
        yield Figure(f"`{command}` on that log", large, "on a one-row log", tiny, "at most 2×")
    sync(fresh(folder), "chatty", 100_000)
    long = median_of(7, lambda: sync(folder, "load", 1))
    empty = median_of(7, lambda: sync(fresh(small), "load", 1))
    yield Figure("one row after 100,000 checkpoints", long.seconds, "on an empty log", empty.seconds, "at most 2×")


def iceberg(folder: Path) -> Iterator[Figure]:
    in_duckdb, load = (_loaded(folder, "load", MILLION, writer) for writer in WRITERS)
    yield Figure("`load` into Iceberg", load.seconds, "into DuckDB", in_duckdb.seconds, "at most 2×", load.peak_mb)
    changes = sync(folder, "changes", 100_000, *ICEBERG, table_rows=MILLION)
    check_changed(folder / "files/lake", MILLION, 100_000)
    _loaded(folder, "load", MILLION, "Iceberg", repeats=1)
    upsert = timed(folder, "benchmarks.peers.pyiceberg_upsert", folder / "files/lake", MILLION)
    yield Figure(
        "a `changes` checkpoint, 1M-row table",
        changes.seconds / 100,
        "pyiceberg's `upsert`",
        float(upsert.output.split()[-1]),
        "at most 0.1×",
    )
    lines = re.findall(
        r"^(\S+) .* committed checkpoint ", _loaded(folder, "chatty", 320, "Iceberg", repeats=1).output, re.M
    )
    times = [datetime.strptime(text, "%H:%M:%S.%f") for text in lines]
    early, late = ((times[middle + 8] - times[middle - 8]).total_seconds() / 16 for middle in (10, 300))
    yield Figure("commits around 300", late, "around 10", early, "at most 2×")


def scale(folder: Path) -> Iterator[Figure]:
    for keys, (bulk, change) in {"integer": ("bulk", "changes"), "text": ("text_bulk", "text_changes")}.items():
        for writer, (command, place) in WRITERS.items():
            loads, changes = [], []
            for rows in (MILLION, 10 * MILLION):
                loads.append(_loaded(folder, bulk, rows, writer, repeats=1))
                changes.append(sync(folder, change, 100_000, *command, table_rows=rows))
                check_changed(folder / place, rows, 100_000)
            where, is_set = f"{writer}, {keys} keys", keys == "integer"
            yield Figure(
                f"`bulk`, 10M rows, {where}",
                loads[1].seconds,
                "1M rows",
                loads[0].seconds,
                "at most 13×" * is_set,
                loads[1].peak_mb,
            )
            target = "at most 3×" * (is_set and writer == "DuckDB")
            yield Figure(
                f"`changes` on 10M rows, {where}",
                changes[1].seconds,
                "on 1M",
                changes[0].seconds,
                target,
                changes[1].peak_mb,
            )


def files(folder: Path) -> Iterator[Figure]:
    for writer, (command, _) in WRITERS.items():
        small, large = (sync(fresh(folder), "file", megabytes, *command) for megabytes in (1, 2048))
        assert next(folder.rglob("big.bin")).stat().st_size == 2 << 30
        yield Figure(
            f"memory for a 2 GB upload, {writer}", large.peak_mb, "for 1 MB", small.peak_mb, "under 300 MB", unit="MB"
        )


def _findings_seconds(project: Path) -> float:
    """What looking for findings adds to folding the log checkpoint by checkpoint."""
    spent = []

    def timing(method: Callable[..., None]) -> Callable[..., None]:
        def timed_method(*arguments: object) -> None:
            started = time.perf_counter()
            method(*arguments)
            spent.append(time.perf_counter() - started)

        return timed_method

    log = log_at(project, None)
    with patch.multiple(Inspector, **{n: timing(getattr(Inspector, n)) for n in ("see_block", "see_staged", "join")}):
        loader = Loader(
            log, DuckDBWriter(project / "again.db", log.id, project), LoadOptions("fivetran", False), 0, project
        )
        loader.inspector = Inspector()
        assert len(list(loader.load())) == 100
    return sum(spent)


SECTIONS = {section.__name__: section for section in (dlt, overheads, shapes, arrow, postmortem, iceberg, scale, files)}
