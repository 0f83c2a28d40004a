"""A project that format version 1 wrote. Every later release must open, replay and continue it.

The archive is never written again: a release that changes a format adds one of its own beside it.
"""

import tarfile
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

import pytest

from oplog import api
from tests.support.cli import oplog
from tests.support.destinations import comparable, values
from tests.support.engine import warehouse
from writers.duckdb.destination import DuckDBFile


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Three runs: a plain one; a sealed one with a checkpoint set aside; a sealed one that was killed, and waits."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        for member in archive:
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    monkeypatch.setenv("OPLOG_KEY_FILE", str(tmp_path / "test.key"))
    return tmp_path


def test_it_opens(project):
    assert api.verify(project=project, against=project / "files/warehouse.db").sound
    assert [run.outcome for run in api.runs(project=project)] == ["succeeded", "failed", "killed"]
    assert (api.status(project=project).set_aside, api.explain(project=project).waiting) == ([(4, 4)], [5])
    assert [finding.kind for finding in api.explain(1, project=project).findings][:2] == [
        "swallowed_refusal",
        "keyless_table",
    ]


def test_it_replays(project):
    api.replay(project / "copy/copy.db", project=project, until=3, quiet=True)
    tables = comparable(DuckDBFile(str(project / "copy/copy.db")), with_synced=True)
    assert tables == comparable(warehouse(project), with_synced=True)
    first = tables["tester.t"][2][1,]
    assert (first["v"], first["money"], first["tags"], first["raw"]) == ("updated", Decimal("1.50"), '["é"]', b"\xff")
    assert first["at"] == datetime(2026, 1, 2, 3, 4, 5, tzinfo=timezone.utc)
    assert (project / "copy/copy.db.uploads/tester/t/a/b.txt").read_bytes() == b"uploaded"


def test_it_continues(project):
    oplog(project, "debug")
    # The killed run's deferred truncate is finished, and its state is where the connector starts.
    assert values(warehouse(project)) == {5: "waiting", 6: "from step 3"}
    assert len(comparable(warehouse(project))["tester.loose"][2]) == 1
