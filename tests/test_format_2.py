"""A project that format version 2 wrote. Every later release must open, replay and continue it.

It is sealed, and has two accounts. The first syncs into the warehouse. Its runs are: one that was pruned to a base;
one that was undone; one that failed with a deferred truncate pending; and one whose checkpoint still waits. The
second account, with b.json, has one run into a local lake. The archive is never written again.
"""

from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from oplog import api
from tests.support.archives import unpacked_in_place
from tests.support.cli import oplog
from tests.support.destinations import comparable, values
from tests.support.engine import warehouse
from writers.duckdb.destination import DuckDBFile
from writers.iceberg.destination import LocalIceberg


@pytest.fixture
def project(monkeypatch):
    with unpacked_in_place("format_2.tar.xz", Path("/tmp/oplog-format-2"), monkeypatch) as folder:
        yield folder


def test_it_opens_and_replays(project):
    for destination in (project / "files/warehouse.db", f"iceberg:{project / 'lake'}"):
        assert api.verify(project=project, against=destination).sound
    assert [run.outcome for run in api.runs(project=project)] == ["succeeded", "succeeded", "failed", "killed"]
    assert api.explain(project=project).waiting == [6]
    assert [message.text for message in api.messages(3, project=project)] == ["a line of the connector's log"]
    api.replay(project / "copy.db", project=project, until=1, quiet=True)
    tables = comparable(DuckDBFile(str(project / "copy.db")))
    first = tables["tester.t"][2][1,]
    assert (first["v"], first["money"], first["tags"], first["raw"]) == ("updated", Decimal("1.50"), '["é"]', b"\xff")
    assert tables["tester.many"][2][2,]["day"] == date(2026, 1, 3)
    assert (project / "copy.db.uploads/tester/t/a/b.txt").read_bytes() == b"uploaded"
    assert api.sql("select v from t where id = 1", at=3, project=project)["v"].to_pylist() == ["undone"]


def test_both_accounts_continue(project):
    oplog(project, "debug")
    oplog(project, "run", "--to", "iceberg:lake", "--state", "b.json")
    # The failed run's deferred truncate is finished, and spares what that run and the killed one wrote.
    assert values(warehouse(project)) == {2: "spared", 3: "waiting", 4: "after waiting"}
    assert values(LocalIceberg(str((project / "lake").resolve()))) == {9: "b", 4: "after b"}
