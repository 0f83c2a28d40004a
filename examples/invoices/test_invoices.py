from decimal import Decimal


def test_the_result_is_the_approved_one(oplog_project):
    replayed = oplog_project.replay("basic")
    assert replayed.rows("invoices")[0]["total"] == Decimal("19.95")


def test_it_resumes_from_every_checkpoint(oplog_project):
    oplog_project.check_resumable(recording="basic")
