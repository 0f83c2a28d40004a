"""Compares two versions of a table's rows, by key."""

from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from oplog.model import DELETED, SYNCED
from replay.fold.workspace import Workspace
from replay.rules.canonical import as_it_reads
from writers.protocol import Shape
from writers.rows import Rows

_KINDS = ("added", "changed", "deleted")


class ChangedRow(msgspec.Struct):
    """`before` and `after` have only the columns that differ; for an added or deleted row, one has them all."""

    change: str
    key: dict[str, Any]
    before: dict[str, Any]
    after: dict[str, Any]


class TableDifference(msgspec.Struct):
    """The counts are whole; `rows` has the first few of each kind, by key."""

    table: str
    schema_changes: list[str]
    added: int = 0
    changed: int = 0
    deleted: int = 0
    rows: list[ChangedRow] = []

    @property
    def size(self) -> int:
        return len(self.schema_changes) + self.added + self.changed + self.deleted


def compare_rows(
    workspace: Workspace,
    difference: TableDifference,
    shape: Shape,
    before: Rows,
    after: Rows,
    limit: int,
    *,
    is_exact: bool = False,
) -> None:
    """Fills in `difference`. Unless `is_exact`, deleted rows count as absent and `_fivetran_synced` is ignored."""
    names = list(shape.columns)
    place = {name: f"c{number}" for number, name in enumerate(names)}
    compared = [name for name in names if is_exact or name not in (SYNCED, DELETED)]
    live = "true" if is_exact else f"not {place[DELETED]}"
    query = f"""
        select
            case when a.is_there is null then 'added' when b.is_there is null then 'deleted' else 'changed' end,
            {", ".join(f"{side}.{place[name]}" for side in "ab" for name in names)}
        from (select *, true as is_there from earlier where {live}) as a
        full join (select *, true as is_there from later where {live}) as b
        on {" and ".join(f"a.{place[name]} = b.{place[name]}" for name in shape.key)}
        where {" or ".join(f"a.{place[name]} is distinct from b.{place[name]}" for name in compared)}
        order by {", ".join(f"coalesce(b.{place[name]}, a.{place[name]})" for name in shape.key)}
    """
    schema = pa.schema(
        [(str(number), kind) for number, kind in enumerate([pa.string(), *shape.arrow_schema.types * 2])]
    )
    row_bytes = 2 * (before.size_bytes + after.size_bytes) // max(len(before) + len(after), 1)
    for batch in workspace.rows(query, schema, row_bytes, earlier=before.scannable(), later=after.scannable()):
        for kind in _KINDS:
            own, seen = batch.filter(pc.equal(batch.column(0), kind)), getattr(difference, kind)
            setattr(difference, kind, seen + len(own))
            for values in zip(
                *(as_it_reads(column).to_pylist() for column in own[: max(limit - seen, 0)].columns), strict=True
            ):
                old, new = (
                    dict(zip(names, values[1:], strict=False)),
                    dict(zip(names, values[1 + len(names) :], strict=True)),
                )
                difference.rows.append(_changed_row(kind, shape, old, new, compared))


def _changed_row(kind: str, shape: Shape, old: dict[str, Any], new: dict[str, Any], compared: list[str]) -> ChangedRow:
    key = {name: (old if kind == "deleted" else new)[name] for name in shape.key}
    differing = [name for name in compared if old[name] != new[name] and name not in key]
    before, after = ({name: row[name] for name in differing} for row in (old, new))
    return ChangedRow(kind, key, {} if kind == "added" else before, {} if kind == "deleted" else after)
