"""Merges staged operations with stored rows into one whole row for each key."""

import pyarrow as pa
import pyarrow.compute as pc

from oplog.model import DELETED, SYNCED
from replay.fold.staging import Staging
from replay.fold.workspace import Workspace
from writers.rows import Rows

_COUNT_IN_ARROW_ROWS_MAX = 1_000_000


def has_repeated_keys(workspace: Workspace, staged: Staging) -> bool:
    upserts, key = staged.upserts, staged.key
    if len(upserts) < 2 or _rises(upserts, key[0]):
        return False
    if len(key) == 1 and len(upserts) <= _COUNT_IN_ARROW_ROWS_MAX:
        distinct = pc.count_distinct(pa.chunked_array([batch[key[0]] for batch in upserts])).as_py()
    else:
        [(distinct,)] = workspace.values("select count(*) from (select distinct * from k)", k=upserts.scannable(key))
    return bool(distinct < len(upserts))


def patched_keys(workspace: Workspace, staged: Staging) -> Rows:
    """May repeat a key."""
    schema = pa.schema([staged.shape.arrow_schema.field(name) for name in staged.shape.key])
    keys = (batch.select(staged.key).rename_columns(schema.names) for batch in staged.patches)
    return Rows(schema, workspace.scratch, keys)


def merge(workspace: Workspace, staged: Staging, stored: Rows) -> Rows:
    """A key's row is its last upsert, or else its stored row, under the updates and deletes that came after."""
    key, seq, deleted, synced = ", ".join(staged.key), staged.seq, staged.column(DELETED), staged.column(SYNCED)
    columns = {name: staged.column(name) for name in staged.shape.columns}
    final = {name: f"base.{column}" for name, column in columns.items()}
    final[SYNCED] = f"coalesce(patch.{synced}, base.{synced})"
    final[DELETED] = f"base.{deleted} or coalesce(patch.{deleted}, false)"
    patched = [f"max({synced}) as {synced}", f"bool_or({deleted}) as {deleted}"]
    for name in staged.patched:
        column, given = columns[name], staged.given_flag(name)
        patched += [f"arg_max_null({column}, {seq}) filter ({given}) as {column}", f"bool_or({given}) as {given}"]
        final[name] = f"case when patch.{given} then patch.{column} else base.{column} end"
    upsert_keys = ", ".join(f"c{place} as {column}" for place, column in enumerate(staged.key))
    query = f"""
        with last_upsert as materialized (
            select {upsert_keys}, max(c{len(staged.key)}) as last_seq from upsert_keys group by all
        ), base as (
            select {", ".join(columns.values())} from upserts semi join last_upsert on {seq} = last_seq
            union all
            select * from stored anti join last_upsert using ({key})
        ), patch as (
            select {key}, {", ".join(patched)} from patches left join last_upsert using ({key})
            where last_seq is null or {seq} > last_seq
            group by {key}
        )
        select {", ".join(final.values())} from base left join patch using ({key})
    """
    inputs = (staged.upserts, staged.patches, stored)
    return workspace.rows(
        query,
        staged.shape.arrow_schema,
        max(rows.size_bytes // max(len(rows), 1) for rows in inputs),
        upsert_keys=staged.upserts.scannable([*staged.key, seq]),
        upserts=staged.upserts.scannable(),
        patches=staged.patches.scannable(),
        stored=stored.scannable(),
    )


def _rises(rows: Rows, column: str) -> bool:
    """Sources mostly emit in key order, which shows that keys are unique without hashing them."""
    last = None
    for batch in rows:
        values = batch[column]
        if (last is not None and not pc.less(last, values[0]).as_py()) or pc.less(values[:-1], values[1:]).false_count:
            return False
        last = values[-1]
    return True
