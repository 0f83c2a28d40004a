"""The rows that a destination already has, as far as a change needs them, in the table's new shape."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from oplog.errors import Unloadable
from oplog.log.records import DeferredTruncate
from oplog.model import DELETED, SYNCED, TableName
from oplog.words import counted
from replay.fold.workspace import Workspace
from replay.rules.canonical import widen
from replay.rules.inference import has_huge_integers
from replay.rules.widening import keeps_values
from writers.protocol import Shape, Writer
from writers.spool import Spool

_EXAMPLES = 5


@dataclass
class Truncation:
    """The time of a table's last immediate truncate, or 0, and the deferred ones that are now carried out."""

    at_us: int = 0
    deferred: list[DeferredTruncate] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.at_us or self.deferred)

    def is_not_spared(self, batch: pa.RecordBatch) -> pa.Array:
        synced = batch[SYNCED].view(pa.int64())

        def is_spared_by(truncate: DeferredTruncate) -> pa.Array:
            within = (
                pc.and_(pc.greater_equal(synced, low), pc.less_equal(synced, high)) for low, high in truncate.spared
            )
            return reduce(pc.or_, within)

        return pc.invert(reduce(pc.and_, map(is_spared_by, self.deferred))).fill_null(True)


def needs_rewrite(old: Shape, new: Shape) -> bool:
    is_kept = all(keeps_values(kind, new.columns[name]) for name, kind in old.columns.items())
    return not is_kept or old.key != new.key or not {SYNCED, DELETED} <= old.columns.keys()


class StoredRows:
    """One table as the fold finds it: in the destination, or with columns that it has just given another type."""

    def __init__(self, writer: Writer, table: TableName, shape: Shape) -> None:
        self.table = table
        self.shape = shape
        self._writer = writer
        self._retyped: Spool | None = None

    def read_all(self) -> Iterable[pa.RecordBatch]:
        return self._writer.read(self.table) if self._retyped is None else self._retyped

    def replace(self, shape: Shape, rows: Spool) -> None:
        self.shape, self._retyped = shape, rows

    def needs_rewrite(self, new: Shape) -> bool:
        return self._retyped is not None or needs_rewrite(self.shape, new)

    def has_huge_integers(self, column: str) -> bool:
        return has_huge_integers(batch[column] for batch in self.read_all())

    def needed(self, new: Shape, patched_keys: Spool, truncation: Truncation) -> Iterator[pa.RecordBatch]:
        """The rows that a change needs: all for a rewrite, and otherwise those that it patches or truncates.

        They come in the new shape, and are already marked as deleted if there was an immediate truncate.
        """

        def is_truncated(batch: pa.RecordBatch) -> pa.Array:
            is_live = pc.invert(batch[DELETED])
            return is_live if truncation.at_us else pc.and_(is_live, truncation.is_not_spared(batch))

        def in_new_shape(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (reshaped(batch, self.shape, new) for batch in batches)

        def chosen() -> Iterator[pa.RecordBatch]:
            if self.needs_rewrite(new):
                yield from in_new_shape(self.read_all())
                return
            if truncation:
                yield from (batch.filter(is_truncated(batch)) for batch in in_new_shape(self.read_all()))
            if patched_keys:
                for batch in in_new_shape(self._writer.read(self.table, patched_keys)):
                    yield batch.filter(pc.invert(is_truncated(batch))) if truncation else batch

        for batch in chosen():
            yield with_deleted(batch, pa.repeat(True, len(batch))) if truncation.at_us else batch


def with_deleted(batch: pa.RecordBatch, deleted: pa.Array) -> pa.RecordBatch:
    return batch.set_column(batch.schema.get_field_index(DELETED), DELETED, deleted)


def check_new_key(workspace: Workspace, table: TableName, old: Shape, key: tuple[str, ...], rows: Spool) -> None:
    """Deleted rows count too, since they keep their place under the key."""
    columns = [f"c{place}" for place in range(len(key))]
    is_null = " or ".join(f"{column} is null" for column in columns)
    shown = ", ".join(f"{column}::varchar" for column in columns)
    query = (
        f"select {shown}, count(*) from keys group by all having count(*) > 1 or bool_or({is_null}) limit {_EXAMPLES}"
    )
    if offending := workspace.values(query, keys=rows.scannable(key)):
        examples = "; ".join(
            ", ".join(f"{name} = {'NULL' if value is None else value}" for name, value in zip(key, row, strict=False))
            + f" in {counted(row[-1], 'row')}"
            for row in offending
        )
        raise Unloadable(
            f"cannot change the key of table {table} from ({', '.join(old.key)}) to ({', '.join(key)}), because its "
            f"rows are not unique, or are NULL, under the new key: {examples}. Choose another key, or start again "
            "with `oplog rewind 0`."
        )


def reshaped(batch: pa.RecordBatch, old: Shape, new: Shape) -> pa.RecordBatch:
    arrays = [
        widen(batch[name], old.columns[name], kind) if name in old.columns else pa.nulls(len(batch), arrow_type)
        for (name, kind), arrow_type in zip(new.columns.items(), new.arrow_schema.types, strict=True)
    ]
    batch = pa.RecordBatch.from_arrays(arrays, schema=new.arrow_schema)
    # Another tool's table may have NULL here.
    return with_deleted(batch, batch[DELETED].fill_null(False)) if batch[DELETED].null_count else batch
