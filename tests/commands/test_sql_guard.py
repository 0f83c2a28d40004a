"""`oplog sql` writes files elsewhere, but changes no destination, state or log."""

import pytest

from oplog import api
from tests.support.engine import pages, sync


@pytest.fixture(scope="module")
def synced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "eu.json").write_text("{}")
    sync(pages(2), folder, state_file=folder / "eu.json")
    for to in (folder / "other.db", f"iceberg:{folder / 'lake'}"):
        api.replay(to, project=folder, quiet=True)
    (folder / "other.db").rename(folder / "moved.db")
    (folder / "lake").rename(folder / "moved")
    return folder


@pytest.fixture
def project(synced, monkeypatch):
    monkeypatch.chdir(synced)
    return synced


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "query",
    [
        "attach 'files/warehouse.db' as w; delete from w.tester.t",
        "select '東京'; ATTACH DATABASE IF NOT EXISTS 'moved.db' AS w (READ_ONLY false); drop table w.tester.t",
        "attach 'files/warehouse.db' /* (read_only) */ as w; delete from w.tester.t",
        "attach 'sqlite:moved/catalog.db' as c",
        "copy t to 'files/warehouse.db' (format csv)",
        "copy t to 'moved.db.wal' (format csv)",
        "copy (select 1 as \"to\") /* here */ to './files/../files/log/x.csv'",
        "copy (pivot t on v) to 'files/state.json'",
        "copy t to 'eu.json'",
        "copy t to 'files/uploads/tester/t/a.csv'",
        "copy t to 'moved/catalog.db' (format csv)",
        "copy t to 'files' (format parquet, partition_by (id), overwrite)",
        "copy t to ('files/' || 'state.json')",
        "copy t to 'files/sta'\n'te.json'",
        "explain analyze copy t to 'eu.json'",
        "prepare p as copy t to 'eu.json'; execute p",
        "export database 'files/log'",
        "set log_query_path = 'eu.json'; select 1",
        "pragma enable_profiling = 'json'; pragma profile_output = 'eu.json'; select 1",
    ],
)
def test_a_query_that_could_is_refused(query, project):
    before = files(project)
    with pytest.raises(api.OplogError, match=r"oplog sql |one plain string"):
        api.sql(query)
    assert files(project) == before


def test_other_files_can_be_written_and_any_can_be_read(project):
    query = """
        set timezone = 'UTC';
        copy (select 'copy t to ''eu.json''' as "to" from t) to 'files/it''s.csv';
        attach 'export.db' as export; create table export.t as from t; detach export;
        attach 'files/warehouse.db' as live (read_only);
        select count(*) as n from 'files/it''s.csv', live.tester.t
    """
    assert api.sql(query).to_pylist() == [{"n": 4}]
    assert (project / "export.db").exists()
