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

    def dlt(settings: str, rows: int) -> Timing:
        timing = timed(folder := bench.folder("dlt"), "benchmarks.peers.dlt_merge", settings, "users", rows)
        check_users(folder / "warehouse.db", rows)
        return timing

    rows = bench.size(1_000_000, 10_000)
    took = bench.medians(
        lambda: (
            {kind: ours(kind, rows) for kind in ("load", "bulk", "inferred")}
            | {way: dlt(way, rows) for way in ("tuned", "plain")}
        )
    )
    for way, peer in {"tuned": "dlt", "plain": "dlt, untuned"}.items():
        for kind, speedup in {"load": 10, "bulk": 10, "inferred": 8}.items():
            yield Figure(f"`{kind}`", took[kind], peer, took[way], speedup_min=speedup)
    took = bench.medians(lambda: {"ours": ours("load", 1), "dlt": dlt("plain", 1)})
    yield Figure("one row", took["ours"], "dlt, untuned", took["dlt"], speedup_min=3)
