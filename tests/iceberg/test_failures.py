"""What follows each way in which a catalog can fail: nothing is lost, doubled, fetched twice or published unasked."""

import math

import pyarrow as pa
import pytest
import requests

from tests.iceberg.proxy import COMMIT
from tests.iceberg.support import (
    TWO_TABLES,
    catalog_of,
    checkpoints_in,
    files_under,
    has_pages,
    load,
    namespace_of,
    pages_of_two_tables,
    replayed,
    rest,
    scanned,
)
from tests.support.engine import Script, pages, sync

COMMIT_TO_U = r"POST .*/tables/u$"


@pytest.mark.parametrize(
    ("answer", "is_applied"),
    [
        (409, False),
        (409, True),
        (429, False),
        (500, False),
        (504, True),
        ("drop", True),
        ("late", False),
        ("hang", False),
        ("hang", True),
    ],
)
def test_a_commit_that_fails_once_is_applied_once(tmp_path, proxy, proxied, direct, monkeypatch, answer, is_applied):
    proxy.has_transactions = True
    fault = proxy.fail(COMMIT, answer, after=1, is_applied=is_applied)
    if answer == "hang":
        shorten_the_wait_for(fault, monkeypatch)
    result = sync(pages_of_two_tables(2), tmp_path, rest(proxied))
    assert result.succeeded, result.output
    assert fault.hits and has_pages(direct, 2)


def shorten_the_wait_for(fault, monkeypatch):
    """Other requests keep their whole timeout, so that a slow machine adds no failure of its own."""
    request = requests.Session.request

    def impatient(session, method, url, **parts):
        if fault.matches(f"{method} {url}") and not fault.after:
            connect_seconds, reply_seconds = parts["timeout"]
            parts["timeout"] = connect_seconds, reply_seconds / 30
        return request(session, method, url, **parts)

    monkeypatch.setattr(requests.Session, "request", impatient)


def test_a_commit_that_is_refused_for_good_leaves_no_files_behind(tmp_path, proxy, proxied, direct):
    proxy.fail(COMMIT, 400, after=1, times=math.inf, kind="ValidationException")
    result = sync(pages(2), tmp_path, rest(proxied))
    assert "set aside checkpoint 2" in result.output and "another name" not in result.error
    assert len(files_under(load(direct), "data")) == 1


def test_a_checkpoint_is_one_commit_where_the_catalog_has_transactions(tmp_path, proxy, proxied, direct):
    proxy.has_transactions, marks = True, []
    sync(pages_of_two_tables(3), tmp_path, rest(proxied), takes_turn=lambda: marks.append(len(proxy.requests)) or True)
    requests = [request for request, _ in proxy.requests[marks[1] :] if not request.endswith("?snapshots=refs")]
    assert requests == ["POST /v1/the-prefix/transactions/commit"] * 2
    assert proxy.count(COMMIT) == 3 and has_pages(direct, 3)


def test_new_tables_go_one_by_one_where_a_transaction_cannot_create_them(tmp_path, proxy, proxied, direct):
    proxy.has_transactions, proxy.creates_in_transactions = True, False
    assert sync(pages_of_two_tables(2), tmp_path, rest(proxied)).succeeded and has_pages(direct, 2)
    assert proxy.count(COMMIT_TO_U) == 1


@pytest.mark.parametrize("request_that_fails", [".", "S3 PUT"], ids=["catalog", "s3"])
def test_an_outage_loses_nothing_and_fetches_nothing_twice(tmp_path, proxy, proxied, direct, request_that_fails):
    if request_that_fails == "S3 PUT" and pa.__version__.startswith("17."):
        pytest.skip("Arrow 17 sends a failed upload again while it holds the GIL, which the proxy needs to answer")
    destination, fetched = rest(proxied, **{"s3.endpoint": proxy.s3.uri}), []

    def takes_turn():
        return len(fetched) == 1 or proxy.fail(request_that_fails, 503, times=math.inf)

    result = sync(pages_of_two_tables(3, fetched), tmp_path, destination, takes_turn=takes_turn)
    assert (result.exit_status, result.waiting, result.state) == (1, 2, {"page": 1})
    proxy.faults.clear()
    assert sync(pages_of_two_tables(1, fetched), tmp_path, destination).succeeded
    assert fetched == [1, 2, 3, 4] and has_pages(direct, 4)


@pytest.mark.parametrize("pages_before", [0, 1])
def test_a_failure_between_two_tables_is_finished_by_the_next_run(tmp_path, proxy, proxied, direct, pages_before):
    proxy.fail(COMMIT_TO_U, 503, after=pages_before, times=math.inf)
    assert sync(pages_of_two_tables(pages_before + 1), tmp_path, rest(proxied)).waiting == 1
    assert scanned(load(direct))[0] == pages_before + 1
    proxy.faults.clear()
    assert sync(pages_of_two_tables(1), tmp_path, rest(proxied)).succeeded and has_pages(direct, pages_before + 2)


def test_a_half_made_commit_of_several_checkpoints_is_finished_one_by_one(tmp_path, proxy, proxied, direct):
    def calls(sink, state):
        for table, v in (("t", 2), ("u", 3), ("t", 4)):
            sink.update(table, {"id": 0, "v": v})
            sink.checkpoint({"page": 1, "v": v})

    destination = rest(proxied)
    sync(pages_of_two_tables(1), tmp_path, destination)
    proxy.fail(COMMIT_TO_U, 503, times=math.inf)
    assert sync(Script(calls, TWO_TABLES), tmp_path, destination, coalesce=True, takes_turn=lambda: False).waiting == 3
    proxy.faults.clear()
    for _ in range(2):
        assert sync(pages_of_two_tables(0), tmp_path, destination).succeeded
    tables = load(direct, "t"), load(direct, "u")
    assert [(scanned(table)[0], checkpoints_in(table)) for table in tables] == [(4, [1, 4]), (3, [1, 3])]


def test_a_refusal_between_two_tables_does_not_set_the_checkpoint_aside(tmp_path, proxy, proxied, direct):
    proxy.fail(COMMIT_TO_U, 400, after=1, times=math.inf, kind="ValidationException")
    result = sync(pages_of_two_tables(2), tmp_path, rest(proxied))
    assert "cannot take checkpoint 2" in result.error and "set aside" not in result.output
    proxy.faults.clear()
    assert sync(pages_of_two_tables(0), tmp_path, rest(proxied)).succeeded and has_pages(direct, 2)


@pytest.mark.parametrize(("name", "schema"), [("a-B", None), ("a/b", None), ("..", None), ("ok", "No Such")])
def test_a_name_that_the_catalog_refuses_sets_the_checkpoint_aside(tmp_path, direct, name, schema):
    def calls(sink, state):
        sink.upsert("t", {"id": 1, "v": 1})
        sink.upsert(name, {"id": 1}, schema=schema)

    result = sync(Script(calls), tmp_path, direct, naming="source")
    assert "hoose another" in result.error and "set aside checkpoint 1" in result.output
    assert catalog_of(direct).list_tables(namespace_of(direct)) == []


def test_the_naming_of_a_first_commit_that_failed_does_not_stick(tmp_path, direct):
    source = Script(lambda sink, _: sink.upsert("a/b", {"id": 1, "v": 1}), [])
    assert not sync(source, tmp_path, direct, naming="source").succeeded
    for naming in ("fivetran", None):
        assert sync(source, tmp_path, direct, naming=naming).succeeded
    assert catalog_of(direct).list_tables(namespace_of(direct)) == [(namespace_of(direct), "a_b")]


def test_rows_from_debug_are_neither_missed_nor_published_unasked(tmp_path, direct):
    sync(pages_of_two_tables(1), tmp_path)
    result = sync(None, tmp_path, direct)
    assert "not published unasked" in result.error and not catalog_of(direct).list_tables(namespace_of(direct))
    replayed(tmp_path, direct)
    assert sync(pages_of_two_tables(1), tmp_path, direct).succeeded and has_pages(direct, 2)


def test_a_local_catalog_is_caught_up_with_rows_from_debug(tmp_path, lake):
    sync(pages_of_two_tables(1), tmp_path)
    assert sync(pages_of_two_tables(1), tmp_path, lake).succeeded and has_pages(lake, 2)


def test_operations_that_changed_nothing_are_not_taken_for_unpublished(tmp_path, direct):
    sync(pages_of_two_tables(1), tmp_path, direct)
    sync(Script(lambda sink, _: sink.delete("t", {"id": 99}), TWO_TABLES), tmp_path, direct)
    assert sync(pages_of_two_tables(0), tmp_path, direct).succeeded and has_pages(direct, 1)
