"""What the keys of a table's staged operations tell before the merge."""

import pyarrow as pa
import pyarrow.compute as pc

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


def _rises(rows: Rows, column: str) -> bool:
    """Sources mostly emit in key order, which shows that keys are unique without hashing them."""
    last = None
    for batch in rows:
        values = batch[column]
        if (last is not None and not pc.less(last, values[0]).as_py()) or pc.less(values[:-1], values[1:]).false_count:
            return False
        last = values[-1]
    return True
