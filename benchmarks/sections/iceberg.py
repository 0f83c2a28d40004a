"""The `crm` workload into local Iceberg, a commit for each page, beside pyiceberg."""

from collections.abc import Iterator

from benchmarks.checks import check_crm
from benchmarks.figures import Figure
from benchmarks.measure import ICEBERG, LAKE, Bench, Timing, sync, timed


def measure(bench: Bench) -> Iterator[Figure]:
    rows = bench.size(50_000, 1_000)

    def one_round() -> dict[str, Timing]:
        ours = sync(project := bench.folder("oplog"), "crm", ICEBERG, rows=rows)
        check_crm(project / LAKE, rows)
        theirs = timed(folder := bench.folder("pyiceberg"), "benchmarks.peers.pyiceberg_append", rows)
        check_crm(folder / "lake", rows)
        return {"ours": ours.each(rows // 100), "theirs": theirs.as_printed().each(rows // 100)}

    took = bench.medians(one_round)
    yield Figure("a commit of a `crm` page", took["ours"], "pyiceberg's `append`", took["theirs"], ratio_max=1 / 3)
