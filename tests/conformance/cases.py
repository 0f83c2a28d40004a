"""Small connectors and the tables that the rules give for them. Many retell faults reported against other loaders."""

from datetime import date, datetime, timezone
from decimal import Decimal

from tests.conformance.harness import Case, Sync, Table

LIVE, GONE = False, True
T = [{"table": "t", "primary_key": ["id"]}]
ID_V = {"id": "INTEGER", "v": "VARCHAR"}


def typed(**columns):
    return [{"table": "t", "primary_key": ["id"], "columns": columns}]


CASES = [
    Case("operations-in-one-checkpoint", [Sync(T, """
        for i in range(1, 6):
            op.upsert("t", {"id": i, "v": "a", "w": "x"})
        op.upsert(table="t", data={"id": 1, "v": "b"})
        op.update(table="t", modified={"id": 2, "v": None})
        op.delete(table="t", keys={"id": 3, "v": "ignored"})
        op.update("t", {"id": 3, "w": "y"})
        op.delete("t", {"id": 4})
        op.upsert("t", {"id": 4, "w": "back"})
        op.update("t", {"id": 9, "v": "no such row"})
        op.delete("t", {"id": 8})
        op.checkpoint(state={"n": 1})
        """)], {"tester.t": Table({**ID_V, "w": "VARCHAR"}, [
            (1, "b", None, LIVE), (2, None, "x", LIVE), (3, "a", "y", GONE), (4, None, "back", LIVE), (5, "a", "x", LIVE)])}, {"n": 1}),
    Case("truncate-by-order", [Sync(T, """
        op.upsert("t", {"id": 1, "v": "old"})
        op.checkpoint({})
        op.upsert("t", {"id": 2, "v": "before"})
        op.truncate("t")
        op.truncate("no_such_table")
        op.update("t", {"id": 1, "v": "edited"})
        op.upsert("t", {"id": 3, "v": "after"})
        op.checkpoint({})
        """)], {"tester.t": Table(ID_V, [(1, "edited", GONE), (2, "before", GONE), (3, "after", LIVE)])}),
    Case("deferred-truncate-survives-a-failure", [
        Sync(T, "for i in (1, 2, 3): op.upsert('t', {'id': i, 'v': 'a'})"),
        Sync(T, """
        op.truncate("t", deferred=True)
        op.upsert("t", {"id": 1, "v": "b"})
        op.checkpoint({"page": 1})
        raise RuntimeError("source down")
        """, fails=("source down",)),
        Sync(T, "op.upsert('t', {'id': 2, 'v': 'c'})"),
    ], {"tester.t": Table(ID_V, [(1, "b", LIVE), (2, "c", LIVE), (3, "a", GONE)])}, {"page": 1}),
    Case("failure-drops-the-tail-and-success-keeps-it", [Sync(T, """
        op.upsert("t", {"id": 1, "v": "kept"})
        state["cursor"] = 1
        op.checkpoint(state)
        state["cursor"] = 2
        op.upsert("t", {"id": 2, "v": "dropped"})
        raise ValueError("boom")
        """, fails=("boom", "connector.py")), Sync(T, "op.upsert('t', {'id': 3, 'v': f'from {state}'})"),
    ], {"tester.t": Table(ID_V, [(1, "kept", LIVE), (3, "from {'cursor': 1}", LIVE)])}, {"cursor": 1}),
    Case("declared-types", [Sync(typed(
        id="long", b="BOOLEAN", s="SHORT", f="FLOAT", d="DOUBLE", m={"type": "DECIMAL", "precision": 15, "scale": 2}, day="NAIVE_DATE",
        at="NAIVE_DATETIME", utc="UTC_DATETIME", raw="BINARY", x="XML", text="STRING", j="JSON", empty="INT"), """
        op.upsert("t", {"id": "7", "b": "1", "s": 15.0, "f": 0.5, "d": "1e-4", "m": "105.3", "day": "2007-12-03", "at": "2007-12-03 10:15:30",
                        "utc": "2007-12-03T15:45:30.123+05:30", "raw": b"\\x00\\xff", "x": "<a/>", "text": 12, "j": {"a": [1, None]}})
        """)], {"tester.t": Table(
        {"id": "BIGINT", "b": "BOOLEAN", "s": "SMALLINT", "f": "FLOAT", "d": "DOUBLE", "m": "DECIMAL(15,2)", "day": "DATE", "at": "TIMESTAMP",
         "utc": "TIMESTAMPTZ", "raw": "BLOB", "x": "VARCHAR", "text": "VARCHAR", "j": "JSON", "empty": "INTEGER"},
        [(7, True, 15, 0.5, 0.0001, Decimal("105.30"), date(2007, 12, 3), datetime(2007, 12, 3, 10, 15, 30),
          datetime(2007, 12, 3, 10, 15, 30, 123000, timezone.utc), b"\x00\xff", "<a/>", "12", {"a": [1, None]}, None, LIVE)])}),
    Case("a-refused-value-raises-at-the-call", [Sync(typed(n="INT", b="BOOLEAN", at="UTC_DATETIME", j="JSON"), """
        for i, bad in enumerate([{"n": 2**31}, {"n": 1.5}, {"b": "true"}, {"at": "2026-01-01T00:00:00"}, {"j": {"d": date.today()}}, {"n": 1}]):
            try:
                op.upsert("t", {"id": i, **bad})
            except (TypeError, ValueError):
                continue
        """)], {"tester.t": Table({"id": "INTEGER", "n": "INTEGER", "b": "BOOLEAN", "at": "TIMESTAMPTZ", "j": "JSON"},
                                  [(5, 1, None, None, None, LIVE)])}),
    Case("inferred-types", [Sync(T, """
        op.upsert("t", {"id": "1", "zip": "007", "big": 2**40, "huge": 2**64 + 1, "price": "9.90", "f": 1234567.89, "ok": "true", "yes": "True",
                        "day": "2026-01-02", "no_day": "2026-02-30", "at": datetime(2026, 1, 2, 3, 4, 5), "utc": "2026-01-02T03:04:05+01:00",
                        "j": [1], "raw": b"x", "none": None, "nan": float("nan"), "blank": ""})
        """)], {"tester.t": Table(
        {"id": "INTEGER", "zip": "VARCHAR", "big": "BIGINT", "huge": "VARCHAR", "price": "DOUBLE", "f": "DOUBLE", "ok": "BOOLEAN", "yes": "VARCHAR",
         "day": "DATE", "no_day": "VARCHAR", "at": "TIMESTAMP", "utc": "TIMESTAMPTZ", "j": "JSON", "raw": "BLOB", "blank": "VARCHAR"},
        [(1, "007", 2**40, "18446744073709551617", 9.9, 1234567.89, True, "True", date(2026, 1, 2), "2026-02-30", datetime(2026, 1, 2, 3, 4, 5),
          datetime(2026, 1, 2, 2, 4, 5, 0, timezone.utc), [1], b"x", "", LIVE)])}),
    Case("a-column-that-becomes-text-holds-what-was-emitted", [Sync(T, """
        for i, v in enumerate([42, 42.42, "x", "9.90"]):
            op.upsert("t", {"id": i, "v": v})
            op.checkpoint({})
        """)], {"tester.t": Table(ID_V, [(0, "42", LIVE), (1, "42.42", LIVE), (2, "x", LIVE), (3, "9.90", LIVE)])}),
    Case("widening-within-a-checkpoint", [Sync(T, """
        op.upsert("t", {"id": 1, "v": 42, "n": 2**53 + 1, "at": "2026-01-02"})
        op.upsert("t", {"id": 2, "v": "x", "n": 0.5, "at": "2026-01-02T03:04:05"})
        """)], {"tester.t": Table({**ID_V, "n": "VARCHAR", "at": "TIMESTAMP"}, [
            (1, "42", "9007199254740993", datetime(2026, 1, 2), LIVE), (2, "x", "0.5", datetime(2026, 1, 2, 3, 4, 5), LIVE)])}),
    Case("declared-types-only-widen", [
        Sync(typed(a="LONG", b="INT", m={"type": "DECIMAL", "precision": 5, "scale": 2}), "op.upsert('t', {'id': 1, 'a': 1, 'b': 1, 'm': '1.25'})"),
        Sync(typed(a="INT", b="LONG", m={"type": "DECIMAL", "precision": 5, "scale": 2}), "op.upsert('t', {'id': 2, 'm': '0.125'})"),
    ], {"tester.t": Table({"id": "INTEGER", "a": "BIGINT", "b": "BIGINT", "m": "DECIMAL(6,3)"},
                          [(1, 1, 1, Decimal("1.25"), LIVE), (2, None, None, Decimal("0.125"), LIVE)])}),
    Case("a-key-column-widens", [Sync(T, """
        op.upsert("t", {"id": 1, "v": "a"})
        op.checkpoint({})
        op.upsert("t", {"id": "1.10", "v": "b"})
        op.upsert("t", {"id": "1.1", "v": "c"})
        op.update("t", {"id": "1", "v": "d"})
        """)], {"tester.t": Table({"id": "VARCHAR", "v": "VARCHAR"}, [("1", "d", LIVE), ("1.10", "b", LIVE), ("1.1", "c", LIVE)])}),
    Case("a-key-never-goes-by-way-of-double", [Sync(T, """
        for key, v in [(1, "a"), (1.5, "b"), ("x", "c"), (1, "d")]:
            op.upsert("t", {"id": key, "v": v})
            op.checkpoint({})
        """)], {"tester.t": Table({"id": "VARCHAR", "v": "VARCHAR"}, [("1", "d", LIVE), ("1.5", "b", LIVE), ("x", "c", LIVE)])}),
    Case("every-column-is-a-key", [Sync([{"table": "t", "primary_key": ["a", "b"]}], """
        for a, b in [(1, 4), (1, 5), (2, 6), (1, 4)]:
            op.upsert("t", {"a": a, "b": b})
        """)] * 2, {"tester.t": Table({"a": "INTEGER", "b": "INTEGER"}, [(1, 4, LIVE), (1, 5, LIVE), (2, 6, LIVE)], ("a", "b"))}),
    Case("no-key", [Sync([], """
        for row in [{"a": "x", "b": "y"}, {"b": "y", "a": "x", "c": None}, {"a": "xy"}, {"b": "xy"}]:
            op.upsert("t", row)
        """)] * 2, {"tester.t": Table({"a": "VARCHAR", "b": "VARCHAR"}, [("x", "y", LIVE), ("xy", None, LIVE), (None, "xy", LIVE)], ("_fivetran_id",))}),
    Case("a-null-key-fails-and-does-not-block-the-next-run", [Sync(T, """
        op.upsert("t", {"id": 1, "v": "a"})
        op.checkpoint({"n": 1})
        try:
            op.upsert("t", {"id": None, "v": "b"})
        except BaseException:
            pass
        op.upsert("t", {"id": 2, "v": "c"})
        op.checkpoint({"n": 2})
        """, fails=("id",)), Sync(T, "op.upsert('t', {'id': 3, 'v': f'from {state}'})"),
    ], {"tester.t": Table(ID_V, [(1, "a", LIVE), (3, "from {'n': 1}", LIVE)])}, {"n": 1}),
    Case("a-key-change", [
        Sync(T, "for i in (1, 2): op.upsert('t', {'id': i, 'org': 'acme'})"),
        Sync([{"table": "t", "primary_key": ["org"]}], "op.upsert('t', {'id': 3, 'org': 'new'}); op.checkpoint({'n': 1})", fails=("acme",)),
        Sync([{"table": "t", "primary_key": ["id", "org"]}], "op.upsert('t', {'id': 1, 'org': 'other'}); op.checkpoint({'saw': dict(state)})"),
    ], {"tester.t": Table({"id": "INTEGER", "org": "VARCHAR"}, [(1, "acme", LIVE), (2, "acme", LIVE), (1, "other", LIVE)], ("id", "org"))}, {"saw": {}}),
    Case("renaming", [Sync([{"table": "userData", "primary_key": ["userID"]}, {"schema": "Sales", "table": "order", "primary_key": ["id"]}], """
        op.upsert("userData", {"userID": 1, "s3Bucket": "a", "Größe (cm)": "b", "1st": "c", "select": "d"})
        op.upsert("user.data", {"user_id": 2, "s_3_bucket": "e"})
        op.upsert("order", {"id": 1}, schema="Sales")
        """)] * 2, {
        "tester.user_data": Table({"user_id": "INTEGER", "s_3_bucket": "VARCHAR", "grosse_cm_": "VARCHAR", "_1_st": "VARCHAR", "select": "VARCHAR"},
                                  [(1, "a", "b", "c", "d", LIVE), (2, "e", None, None, None, LIVE)], ("user_id",)),
        "tester_sales.order": Table({"id": "INTEGER"}, [(1, LIVE)])}),
    Case("source-naming-sticks", [
        Sync([{"table": "Bücher #1", "primary_key": ["id"]}], """op.upsert("Bücher #1", {"id": 1, 'a "b".c': "x"})""", flags=("--naming", "SOURCE")),
        Sync([{"table": "Bücher #1", "primary_key": ["id"]}], """op.upsert("Bücher #1", {"id": 2})"""),
    ], {"tester.Bücher #1": Table({"id": "INTEGER", 'a "b".c': "VARCHAR"}, [(1, "x", LIVE), (2, None, LIVE)])}),
    Case("columns-that-rename-alike", [
        Sync(T, "op.upsert('t', {'id': 1, 'v': 'a'})"), Sync(T, "op.upsert('t', {'id': 2, 'a!b': 1, 'a%b': 2})", fails=("a!b", "a%b")),
    ], {"tester.t": Table(ID_V, [(1, "a", LIVE)])}),
    Case("generator-threads-and-a-reused-dict", [Sync(T, """
        from concurrent.futures import ThreadPoolExecutor
        def page(first):
            row = {"j": []}
            for i in range(first, first + 500):
                row["id"], row["j"][:] = i, [i]
                op.upsert("t", row)
            op.checkpoint({})
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(page, range(0, 4000, 500)))
        yield op.delete("t", {"id": 0})
        yield op.checkpoint({"done": True})
        """)], {"tester.t": Table({"id": "INTEGER", "j": "JSON"}, [(i, [i], i == 0) for i in range(4000)])}, {"done": True}),
    Case("the-projects-own-modules-win", [Sync(T, """
        import replay, state as mine, writers.csv
        op.upsert("t", {"id": 1, "v": mine.WORD + replay.WORD + writers.csv.WORD})
        op.checkpoint({"n": 1})
        """)] * 2, {"tester.t": Table(ID_V, [(1, "abc", LIVE)])}, {"n": 1},
        files={"state.py": "WORD = 'a'", "replay.py": "WORD = 'b'", "writers/__init__.py": "", "writers/csv.py": "WORD = 'c'"}),
]
