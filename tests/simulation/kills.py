"""SIGKILLs real processes at random moments: the connector, the loader, or both. It also crashes PostgreSQL."""

import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from oplog import api
from tests.support.cli import oplog, start, write_connector
from tests.support.destinations import comparable
from writers.duckdb.destination import DuckDBFile
from writers.iceberg.destination import LocalIceberg
from writers.postgres.destination import postgres_from

ROWS_A_PAGE = 50
TABLES = [{"table": name, "primary_key": ["id"]} for name in ("a", "b")]
BODY = f"""
import os, time
first = state.get("page", 0)
with open("journal", "a", buffering=1) as journal:
    print("start", first, file=journal)
    for page in range(first, first + int(os.environ["PAGES"])):
        for table in "ab":
            for row in range({ROWS_A_PAGE}):
                op.upsert(table, {{"id": page * {ROWS_A_PAGE} + row, "page": page}})
        op.checkpoint({{"page": page + 1}})
        print("returned", page + 1, file=journal)
        time.sleep(0.03)
"""


def check_kills(seed, kills, iceberg=False, *, server=None, url=None):
    """Returns how many kills hit each victim, and how many came before the connector was called.

    With a PostgreSQL `server`, the destination is its empty database at `url`, and the server is a victim too.
    """
    rng, counts = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve()
        write_connector(project, BODY, TABLES)
        lake = LocalIceberg(str(project / "files/lake"))
        destination = lake if iceberg else DuckDBFile(str(project / "files/warehouse.db"))
        destination = postgres_from(url, {}) if server else destination
        to = url or destination.label
        command = ["run", "--to", to]
        victims = ["connector", "loader", "both", *(["server"] if server else [])]
        began = time.monotonic()
        oplog(project, *command, env={"PAGES": 15})
        whole_run_seconds = time.monotonic() - began
        while counts.total() - counts["during recovery"] < kills:
            starts = (project / "journal").read_text().count("start")
            victim = rng.choice(victims)
            process = start(project, *command, env={"PAGES": 15})
            time.sleep(rng.uniform(0, whole_run_seconds))
            if _crash(server, process) if victim == "server" else _kill(process, victim):
                counts[victim] += 1
                counts["during recovery"] += (project / "journal").read_text().count("start") == starts
            _whole_pages(destination)
        assert "SYNC SUCCEEDED" in oplog(project, *command, env={"PAGES": 1})
        returned = _check_journal(project)
        assert _whole_pages(destination) == returned
        logged = [c.state["page"] for run in api.runs(project=project) for c in run.checkpoints]
        assert logged == list(range(1, returned + 1)), "a page was logged twice, or not at all"
        assert api.verify(project=project, against=to).sound
        assert not (project / "files/scratch").exists()
    return counts


def _crash(server, process):
    """False if the run had ended already."""
    is_running = process.poll() is None
    server.crash()
    server.start()
    process.communicate(timeout=120)
    return is_running


def _kill(process, victim):
    """False if the victim was not there to be killed. Either way, nothing may be left running."""
    connector = psutil.Process(process.pid)
    loaders = connector.children()
    targets = {"connector": [connector], "loader": loaders, "both": [*loaders, connector]}[victim]
    targets = [target for target in targets if _is_alive(target)]
    for target in targets:
        with suppress(psutil.NoSuchProcess):
            target.kill()
    process.communicate(timeout=120)  # The loader shares this pipe, so an orphan would hold it open.
    deadline = time.monotonic() + 10
    while any(map(_is_alive, loaders)):
        assert time.monotonic() < deadline, "the loader outlived its parent"
        time.sleep(0.01)
    return bool(targets)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _whole_pages(destination):
    first, second = (sorted(key for (key,) in rows) for _, _, rows in comparable(destination).values())
    assert first == second == list(range(len(first))) and len(first) % ROWS_A_PAGE == 0, "part of a checkpoint shows"
    return len(first) // ROWS_A_PAGE


def _check_journal(project):
    returned = 0
    for word, page in map(str.split, (project / "journal").read_text().splitlines()):
        assert int(page) >= returned, "a run started from before a checkpoint that had returned"
        returned = int(page) if word == "returned" else returned
    return returned
