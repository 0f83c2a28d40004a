from decimal import Decimal


def test_a_second_sync_goes_on_from_the_first(oplog_project, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(oplog_project.module, "FEED", oplog_project.module.FEED[:4])
        first = oplog_project.sync()
    assert first.state == {"cursor": 4}
    assert [row["status"] for row in first.rows("orders")] == ["shipped", "placed", "placed"]

    second = oplog_project.sync()
    assert [operation.op for operation in second.operations] == ["delete", "upsert", "update"]
    assert [row["id"] for row in second.rows("orders")] == [1, 3, 4]
    assert [row["total"] for row in second.rows("orders", deleted=True)] == [Decimal("240.00")]
    assert second.findings == []


def test_an_outage_keeps_the_pages_before_it(oplog_project, monkeypatch):
    def fetch_events(after):
        if after:
            raise ConnectionError("the shop is down")
        return oplog_project.module.FEED[:2]

    monkeypatch.setattr(oplog_project.module, "fetch_events", fetch_events)
    failed = oplog_project.sync(succeeds=False)
    assert failed.error == "ConnectionError: the shop is down"
    assert (failed.state, len(failed.rows("orders"))) == ({"cursor": 2}, 2)


def test_it_resumes_from_every_checkpoint(oplog_project):
    oplog_project.check_resumable()
