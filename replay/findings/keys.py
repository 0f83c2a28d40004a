"""Findings about keys, which take a query over a table's staged operations."""

from collections.abc import Iterator

from oplog.model import DELETED, SYNCED
from replay.fold.staging import Staging
from replay.fold.workspace import Workspace
from writers.spool import Spool


def conflicting_upserts(workspace: Workspace, staged: Staging) -> Iterator[tuple[str, int, str]]:
    """Keys that one checkpoint upserted with different values: the kind of finding, their count, and an example."""
    values = ", ".join(staged.column(name) for name in staged.shape.columns if name not in (SYNCED, DELETED))
    query = f"""
        select count(*), min(example) from (
            select {_example(staged)} as example from upserts group by {", ".join(staged.key)}, {staged.checkpoint}
            having min(hash({values})) != max(hash({values}))
        )
    """
    for count, example in workspace.values(query, upserts=staged.upserts.scannable()):
        if count:
            yield "conflicting_upserts", count, example


def unmatched_patches(workspace: Workspace, staged: Staging, stored: Spool) -> Iterator[tuple[str, int, str]]:
    """Updates and deletes whose row did not exist: each kind of finding, its count, and the first one's key."""
    key = ", ".join(staged.key)
    as_key = ", ".join(f"c{place} as {column}" for place, column in enumerate(staged.key))
    query = f"""
        with first_seen as (
            select {key}, min(seq) as first_seq from (
                select {as_key}, c{len(staged.key)} as seq from upsert_keys union all select {as_key}, 0 from stored
            ) group by all
        )
        select {staged.column(DELETED)}, count(*), arg_min({_example(staged)}, {staged.seq})
        from patches left join first_seen using ({key})
        where first_seq is null or {staged.seq} < first_seq group by 1
    """
    tables = {
        "upsert_keys": staged.upserts.scannable([*staged.key, staged.seq]),
        "stored": stored.scannable(staged.shape.key),
        "patches": staged.patches.scannable(),
    }
    for is_delete, count, example in workspace.values(query, **tables):
        yield "unmatched_delete" if is_delete else "unmatched_update", count, example


def _example(staged: Staging) -> str:
    return f"concat_ws(', ', {', '.join(staged.key)})"
