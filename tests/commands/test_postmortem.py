import csv
import io
import shutil
from functools import partial
from html.parser import HTMLParser

import pytest

from oplog import api
from tests.support import commands
from tests.support.engine import Script, emits, killed, pages, sync

HOSTILE = "<script>alert(1)</script>\x1b[2J"
TABLES = [{"table": "userData", "primary_key": ["userID"]}]


def first(sink, state):
    sink.upsert("userData", {"userID": 1, "name": "Ada", "score": 1})
    sink.upsert("userData", {"userID": 2, "name": HOSTILE, "score": 2})
    sink.upsert("userData", {"userID": 3, "name": "Cy", "score": 3})
    sink.checkpoint({"cursor": "SECRET-STATE"})
    sink.update("userData", {"userID": 1, "score": 1.5})
    sink.delete("userData", {"userID": 2})
    sink.upsert("userData", {"userID": 4, "tags": ["x"]})
    sink.checkpoint({"cursor": 2})
    sink.truncate("userData")
    sink.upsert("user_data", {"user_id": "1", "name": "Ada"})
    sink.checkpoint({"cursor": 3})
    sink.update("userData", {"userID": 1, "name": "SECRET-TAIL"})
    raise ValueError(f"SECRET-ERROR {HOSTILE}")


def second(sink, state):
    sink.upsert("userData", {"userID": 1, "name": "set aside"})
    sink.upsert("userData", {"name": "SECRET-ROW"})
    sink.checkpoint({"cursor": 4})


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for calls in (first, second):
        sync(Script(calls, TABLES), folder)
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    yield folder
    shutil.rmtree(folder / "files/cache", ignore_errors=True)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == files


@pytest.fixture
def ask(project):
    return partial(commands.ask, project)


def test_explain_a_failed_run(ask):
    told = ask("explain", 1, "--json")
    assert (told["outcome"], told["checkpoint"], told["state"]) == ("failed", 3, {"cursor": 3})
    assert "test_postmortem.py" in told["location"] and "raise ValueError" in told["location"]
    assert told["never_applied"] == {"userData": {"update": 1}}
    assert [operation["data"] for operation in told["last_operations"]] == [{"userID": 1, "name": "SECRET-TAIL"}]
    assert [finding["kind"] for finding in told["findings"]] == ["merged_names"] * 2
    assert len(ask("explain", 1).splitlines()) <= 24


def test_explain_a_checkpoint_that_was_set_aside(ask):
    told = ask("explain", "--json")
    assert (told["run"], told["checkpoint"], told["set_aside"]) == (2, 3, [4])
    assert (told["offending_row"], told["next_state"]) == ({"name": "SECRET-ROW"}, {"cursor": 3})


def test_explain_what_waits_and_a_state_that_was_edited(tmp_path):
    sync(pages(1), tmp_path)
    killed(pages(2), tmp_path)
    told = api.explain(project=tmp_path)
    assert (told.checkpoint, told.waiting, told.next_state) == (1, [2, 3], {"page": 3})
    assert api.status(project=tmp_path).destinations[0].behind == 2
    (tmp_path / "files/state.json").unlink()
    assert api.explain(project=tmp_path).next_state == {}


def test_status_and_log(ask):
    status = ask("status", "--json")
    assert (status["last_checkpoint"], status["set_aside"]) == (4, [[4, 4]])
    assert status["destinations"] == [
        {"destination": "files/warehouse.db", "checkpoint": 3, "behind": 0, "line": 1, "on_another_line": False}
    ]
    assert [[c["number"] for c in run["checkpoints"]] for run in ask("log", "--json")] == [[1, 2, 3], [4]]
    assert "1 upsert, 1 truncate  cursor: 2 -> 3" in ask("log", 1)
    assert "up to date" in ask("status")


@pytest.mark.parametrize("names", [("userData", "userID=1"), ("tester.user_data", "user_id=1")])
def test_history(names, ask):
    events = ask("history", *names, "--json")
    assert [(e["checkpoint"], e["op"], e["effect"], e["outcome"]) for e in events] == [
        (1, "upsert", "inserted", "applied"),
        (2, "update", "changed", "applied"),
        (3, "truncate", "deleted", "applied"),
        (3, "upsert", "revived", "applied"),
        (None, "update", "changed", "never checkpointed"),
        (4, "upsert", "changed", "set aside"),
    ]
    assert events[1]["changes"] == {"score": {"before": 1, "after": 1.5}}
    assert events[5]["changes"] == {"name": {"before": "Ada", "after": "set aside"}}
    assert "score: 1.5 -> null" in ask("history", *names)


def test_history_of_a_deferred_truncate_and_of_a_keyless_row(tmp_path):
    sync(emits({"id": "a"}, {"id": "b"}), tmp_path)
    again = Script(
        lambda sink, state: (
            sink.truncate("t", deferred=True),
            sink.upsert("t", {"id": "a"}),
            sink.upsert("u", {"n": 1}),
        )
    )
    [row_id] = sync(again, tmp_path).tables()["tester.u"]["_fivetran_id"].to_pylist()
    effects = {key: [event.effect for event in api.history("t", {"id": key}, project=tmp_path)] for key in "ab"}
    assert effects == {"a": ["inserted", "no change"], "b": ["inserted", "deleted"]}
    assert [event.data for event in api.history("u", {"_fivetran_id": row_id}, project=tmp_path)] == [{"n": 1}]


def test_sql(ask):
    live = "select user_id, score from user_data where not _fivetran_deleted order by 1"
    assert ask("sql", live, "--json") == [{"user_id": 1, "score": None}]
    assert [row["score"] for row in ask("sql", live, "--at", 2, "--json")] == [1.5, 3.0, None]
    names = ask("sql", "select name from tester.user_data order by user_id", "--at", 1, "--csv")
    assert list(csv.reader(io.StringIO(names))) == [["name"], ["Ada"], [HOSTILE], ["Cy"]]
    assert ask("sql", "select 1 as a, null as bb") == "a | bb\n--+-----\n1 | NULL\n(1 row)\n"
    outcomes = ask("sql", "select outcome, count(*) as n from oplog.ops group by 1 order by 1", "--json")
    assert [tuple(row.values()) for row in outcomes] == [("applied", 8), ("never checkpointed", 1), ("set aside", 2)]
    assert ask("sql", "from oplog.ops where data->>'$.tags[0]' = 'x'", "--json") == [
        {
            "run": 1,
            "checkpoint": 2,
            "seq": 6,
            "op": "upsert",
            "table_name": "userData",
            "data": {"userID": 4, "tags": ["x"]},
            "outcome": "applied",
        }
    ]


def test_diff(ask):
    [table] = ask("diff", 1, 2, "--json")["tables"]
    assert table["schema_changes"] == [
        "widened column score of tester.user_data from INT to DOUBLE",
        "added column tags JSON to tester.user_data",
    ]
    assert [(row["change"], row["key"]["user_id"]) for row in table["rows"]] == [
        ("added", 4),
        ("changed", 1),
        ("deleted", 2),
    ]
    assert "changed user_id=1  score: 1.0 -> 1.5" in ask("diff", 1, 2)
    assert ask("diff", "run:1", "run:2") == "Nothing changed.\n"
    assert "checkpoint 4 cannot be folded" in ask("diff", 3, 4, status=1)


def test_diff_of_a_table_too_wide_for_one_join_counts_each_row_once_and_lists_by_key(tmp_path):
    def calls(sink, state):
        for part in (3, 1, 2, 0):
            sink.upsert("t", {"id": 1, "part": part} | {f"c_{n}": n for n in range(250)})
        sink.checkpoint({})
        sink.update("t", {"id": 1, "part": 3, "c_0": -1, "c_120": -1, "c_249": -1})
        sink.update("t", {"id": 1, "part": 2, "c_249": None})
        sink.update("t", {"id": 1, "part": 1, "c_5": 5})
        sink.delete("t", {"id": 1, "part": 0})
        sink.upsert("t", {"id": 0, "part": 9})

    sync(Script(calls, [{"table": "t", "primary_key": ["id", "part"]}]), tmp_path)
    [table] = api.diff(1, 2, project=tmp_path, limit=1).tables
    assert (table.added, table.changed, table.deleted) == (1, 2, 1)
    assert [(row.change, row.key["part"], len(row.before), row.after) for row in table.rows] == [
        ("added", 9, 0, {}),
        ("changed", 2, 1, {"c_249": None}),
        ("deleted", 0, 250, {}),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["explain", 9], "The runs are 1 to 2"),
        (["explain", 0], "there is no run 0"),
        (["history", "nope", "id=1"], "The tables are: tester.user_data"),
        (["history", "userData", "name=Ada"], "user_id=VALUE"),
        (["sql", "from nope"], "tester.user_data"),
        (["sql", "select 1", "--at", 9], "The checkpoints are 1 to 4"),
        (["diff", 1, 9], "The checkpoints are 1 to 4"),
    ],
)
def test_an_unknown_choice_lists_the_valid_ones(arguments, words, ask):
    assert words in ask(*arguments, status=1)


def test_a_pruned_log_says_what_is_left(tmp_path):
    sync(pages(3), tmp_path)
    api.prune(project=tmp_path)
    assert "a base keeps the tables at checkpoint 3" in commands.ask(tmp_path, "status")
    assert "keeps the tables only at checkpoint 3" in commands.ask(tmp_path, "diff", 1, 3, status=1)
    assert "All its runs were pruned" in commands.ask(tmp_path, "explain", status=1)
    api.prune(project=tmp_path, base=False)
    assert "no base is kept" in commands.ask(tmp_path, "status")
    assert "look for them in a destination" in commands.ask(tmp_path, "history", "t", "id=1", status=1)


def test_history_takes_a_json_key_as_it_shows_it_and_shows_infinity(tmp_path):
    tables = [{"table": "t", "primary_key": ["k"], "columns": {"k": "JSON"}}]
    sync(emits({"k": {"a": [1, "b c"]}, "v": float("-inf")}, tables=tables), tmp_path)
    [event] = commands.ask(tmp_path, "history", "t", 'k={"a": [1, "b c"]}', "--json")
    assert event["data"] == {"k": {"a": [1, "b c"]}, "v": "-inf"}


def test_a_checkpoint_that_was_set_aside_is_not_taken_for_a_pruned_one(ask):
    assert "base" not in ask("diff", 3, 4, status=1)


def test_history_of_a_table_that_was_taken_back_is_empty(tmp_path):
    sync(pages(1), tmp_path)
    api.rewind(0, project=tmp_path)
    assert api.history("t", {"id": 1}, project=tmp_path) == []


def test_explain_says_that_a_broken_state_file_stops_the_next_run(tmp_path):
    sync(pages(1), tmp_path)
    (tmp_path / "files/state.json").write_text("{oops")
    told = api.explain(project=tmp_path)
    assert "will not start" in told.next_run and "not valid JSON" in told.next_run and told.next_state is None


def test_json_keeps_columns_that_share_a_name(ask):
    assert ask("sql", "select 1 as id, 2 as id, 3 as id_1", "--json") == [{"id": 1, "id_2": 2, "id_1": 3}]


def test_values_that_python_lacks_are_shown_as_text(ask):
    days = "unnest([date 'infinity', date '2026-01-02', date '12000-01-01', null])"
    rows = ask("sql", f"select {days} as day, timestamptz '-infinity' as time, interval 1 month as span", "--json")
    assert [row["day"] for row in rows] == ["infinity", "2026-01-02", "12000-01-01", None]
    assert (rows[0]["time"], rows[0]["span"]) == ("-infinity", "1 month")


def test_the_report_replaces_only_a_page(ask, tmp_path):
    (tmp_path / "copy.duckdb").write_text("rows")
    assert "would overwrite" in ask("report", "-o", tmp_path / "copy.duckdb", status=1)
    assert (tmp_path / "copy.duckdb").read_text() == "rows"
    assert "in a folder that exists" in ask("report", "-o", tmp_path / "no/page.html", status=1)
    for _ in range(2):
        ask("report", "-o", tmp_path / "page")


def test_a_copied_log_answers_too(project, tmp_path):
    shutil.copytree(project / "files/log", tmp_path / "copied")
    where = ("--log", tmp_path / "copied")
    assert commands.ask(tmp_path, "explain", "--json", *where)["set_aside"] == [4]
    assert commands.ask(tmp_path, "replay", "--to", tmp_path / "copy.db", "--json", *where)["checkpoints"] == 3
    assert "there is no log" in commands.ask(tmp_path, "status", status=1)


def tags_of(page):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(page)
    return tags


def test_the_report_keeps_text_as_text_and_can_leave_values_out(tmp_path):
    def hostile(sink, state):
        sink.upsert(HOSTILE, {HOSTILE: "SECRET-VALUE", "id": 1})
        sink.upsert(HOSTILE, {HOSTILE: 1, "id": 1})
        sink.warning("SECRET-WARNING")
        first(sink, state)

    sync(Script(hostile, [*TABLES, {"table": HOSTILE, "primary_key": ["id"]}]), tmp_path, naming="source")
    pages = []
    for flags in ([], ["--no-values"]):
        commands.ask(tmp_path, "report", "-o", tmp_path / "report.html", *flags)
        pages.append((tmp_path / "report.html").read_text(encoding="utf-8"))
        assert "svg" in tags_of(pages[-1]) and not {"script", "src", "href"} & tags_of(pages[-1])
        assert "&lt;script&gt;" in pages[-1]
    assert all(word in pages[0] for word in ("SECRET-STATE", "SECRET-ERROR", "SECRET-TAIL", "SECRET-WARNING"))
    assert "SECRET" not in pages[1]
