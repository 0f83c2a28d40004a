"""--max-records, --quiet, --json and --fail-on."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pyarrow as pa
import pytest
from click.testing import CliRunner

from oplog import api
from oplog.cli import cli
from oplog.run.project_settings import project_settings
from tests.support.cli import KEYED, oplog, write_connector
from tests.support.commands import ask


def sync(project, update, **options):
    source = SimpleNamespace(
        schema=lambda configuration: api.declare(KEYED), update=lambda _, state, sink: update(sink)
    )
    result = api.sync(source, project=project, quiet=True, **options)
    assert result.succeeded, result.error
    return result, sorted(row["id"] for row in result.tables()["tester.t"].to_pylist() if not row["_fivetran_deleted"])


def test_the_limit_is_exact_across_threads_and_cannot_be_swallowed(tmp_path):
    def update(sink):
        def emit(id):
            with suppress(BaseException):
                sink.upsert("t", {"id": id})

        sink.checkpoint({"at": "start"})
        with suppress(Exception):
            sink.upsert("t", "refused, and not counted")
        with ThreadPoolExecutor(8) as pool:
            pool.map(emit, range(2000))
        with suppress(BaseException):
            sink.checkpoint({"at": "end"})

    result, ids = sync(tmp_path, update, max_records=777)
    assert (len(ids), result.state, result.ended_early) == (777, {"at": "start"}, True)
    assert "Run 1 was stopped early, as --max-records asked." in ask(tmp_path, "explain")
    assert "stopped by --max-records" in ask(tmp_path, "log")


@pytest.mark.slow
def test_the_limit_cuts_a_batch_and_finishes_no_deferred_truncate(tmp_path):
    def reload(ids):
        def update(sink):
            sink.truncate("t", deferred=True)
            sink.upsert("t", {"id": ids[0]})
            sink.upsert_many("t", pa.table({"id": ids[1:]}))

        return update

    result, ids = sync(tmp_path, reload([1, 2]), max_records=3)
    assert (ids, result.ended_early) == ([1, 2], False)
    assert sync(tmp_path, reload([5, 6, 7, 8]), max_records=3)[1] == [1, 2, 5, 6, 7]


@pytest.mark.slow
def test_threads_that_wait_for_each_other_do_not_hang_a_stopped_run(tmp_path):
    body = """
        import queue, threading
        rows = queue.Queue(2)
        def consume():
            while True:
                op.upsert("t", rows.get())
        def produce():
            for id in range(100):
                rows.put({"id": id})
        threads = [threading.Thread(target=consume), threading.Thread(target=produce)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """
    write_connector(tmp_path, body)
    output = oplog(tmp_path, "debug", "--max-records", 5)
    assert "Stopped at 5 rows" in output and "Traceback" not in output


@pytest.mark.slow
def test_quiet_json_and_findings(tmp_path):
    body = """
        print("the connector's own line")
        op.upsert("t", {"id": 1, "none": None})
        op.upsert("keyless", {"a": 1})
        op.checkpoint({"access_token": "issued-to-us"})
    """
    write_connector(tmp_path, body)
    output = oplog(tmp_path, "debug", "--json", "--fail-on", "always_null", status=1, stderr=subprocess.DEVNULL)
    answer = json.loads(output)
    assert (answer["outcome"], answer["counts"]["upserts"], answer["exit_status"]) == ("succeeded", 2, 1)
    assert [finding["kind"] for finding in answer["failed_on"]] == ["always_null"] and "issued-to-us" not in output
    assert "keyless_table in tester.keyless" in oplog(tmp_path, "debug", "-q", "--fail-on", "any", status=1)
    accepted = '{kind = "keyless_table", table = "keyless"}, {kind = "state_never_moves"}, {kind = "always_null"}'
    (tmp_path / "pyproject.toml").write_text(f"[tool.oplog]\naccept = [{accepted}]")
    assert (
        oplog(tmp_path, "run", "--to", "files/warehouse.db", "-q", "--fail-on", "any") == "the connector's own line\n"
    )
    assert "does not know 'keyles'" in oplog(tmp_path, "debug", "--fail-on", "keyles", status=2)
    write_connector(tmp_path, "1 / 0")
    assert "ZeroDivisionError" in oplog(tmp_path, "debug", "--quiet", status=1)


def test_debug_sends_whoever_names_a_destination_to_run():
    assert "use `oplog run --to`" in CliRunner().invoke(cli, ["debug", "--to", "b.db"]).output


def test_settings_cover_only_what_they_name_and_mistakes_are_told(tmp_path):
    def read(text):
        (tmp_path / "pyproject.toml").write_text(text, encoding="utf-8-sig")
        return project_settings(tmp_path)

    entry = '[[tool.oplog.accept]]\nkind = "always_null"\ntable = "orders"\ncolumn = "{}"\n'
    settings = read(entry.format("note") + entry.format("memo"))
    places = [("tester.orders", "note"), ("tester.old_orders", "note"), ("tester.orders", "other"), (None, None)]
    places += [("tester.orders", "memo, note"), ("tester.orders", "note, other")]
    findings = [SimpleNamespace(kind="always_null", table=table, column=column) for table, column in places]
    assert list(map(settings.accepts, findings)) == [True, False, False, False, True, False]
    assert read("[project\nbroken, but none of our business").accept == ()
    for text, told in [
        ('accept = [{kind = "nul"}]', "'nul', which is not known"),
        ("acept = []", "acept"),
        ("=", "line 2"),
    ]:
        with pytest.raises(api.OplogError, match=told):
            read(f"[tool.oplog]\n{text}")
