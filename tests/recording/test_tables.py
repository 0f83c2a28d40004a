"""The comparison's memory follows the width of the rows, and not their number."""

import duckdb
import pytest

from oplog.recording import tables
from oplog.recording.tables import result_tables
from tests.recording.test_commands import record
from tests.support.cli import write_connector


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "width", "limit"), [(400_000, 250, "64MB"), (3, 20_000_000, "700MB")])
def test_a_table_that_is_larger_than_the_memory(tmp_path, monkeypatch, rows, width, limit):
    write_connector(tmp_path, "op.upsert('t', {'id': 0, 'text': ''})")
    warehouse = record(tmp_path).result.project / "files/warehouse.db"
    with duckdb.connect(warehouse) as connection:
        more = f"select t.* replace (n as id, n || repeat('x', {width}) as text) from tester.t, range(1, {rows}) r(n)"
        connection.execute(f"insert into tester.t {more}")
    with result_tables(warehouse) as found:
        approved = {"tester.t": found.save("tester.t", tmp_path, [])}
    with duckdb.connect(warehouse) as connection:
        connection.execute("update tester.t set text = 'other' where id = 2")
    monkeypatch.setattr(tables, "_MEMORY_LIMIT", limit)
    with result_tables(warehouse) as found:
        [difference] = found.differences(tmp_path, approved)
    assert (difference.added, difference.changed, difference.deleted) == (0, 1, 0)
