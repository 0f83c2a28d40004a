"""A million narrow rows into DuckDB, beside dlt."""

from collections.abc import Iterator

from benchmarks.checks import check_users
from benchmarks.figures import Figure
from benchmarks.measure import WAREHOUSE, Bench, Timing, sync, timed


def measure(bench: Bench) -> Iterator[Figure]:
    def ours(kind: str, rows: int) -> Timing:
        timing = sync(project := bench.folder("oplog"), "users", kind=kind, rows=rows)
        check_users(project / WAREHOUSE, rows)
        return timing

    def dlt(rows: int) -> Timing:
        timing = timed(folder := bench.folder("dlt"), "benchmarks.peers.dlt_merge", "users", rows)
        check_users(folder / "warehouse.db", rows)
        return timing

    rows = bench.size(1_000_000, 10_000)
    took = bench.medians(lambda: {kind: ours(kind, rows) for kind in ("load", "bulk", "inferred")} | {"dlt": dlt(rows)})
    yield Figure("`load`", took["load"], "dlt", took["dlt"], speedup_min=10)
    yield Figure("`bulk`", took["bulk"], "dlt", took["dlt"], speedup_min=10)
    yield Figure("`inferred`", took["inferred"], "dlt", took["dlt"], speedup_min=8)
    took = bench.medians(lambda: {"ours": ours("load", 1), "dlt": dlt(1)})
    yield Figure("one row", took["ours"], "dlt", took["dlt"], speedup_min=3)
