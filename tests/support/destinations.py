"""What a destination holds, in a form that tests compare."""

from contextlib import closing

from state.scratch import scratch_folder


def comparable(destination, *, with_synced=False):
    """{"schema.table": (types, key, {key values: row})}. Any destination's default schema is shown as `tester`."""
    found = {}
    with scratch_folder() as scratch, closing(destination.open("", scratch)) as writer:
        for table in writer.contents().tables:
            shape = writer.shape(table)
            rows = [row for batch in writer.read(table) for row in batch.to_pylist()]
            for row in () if with_synced else rows:
                assert row.pop("_fivetran_synced") is not None
            by_key = {tuple(row[name] for name in sorted(shape.key)): row for row in rows}
            assert len(by_key) == len(rows), f"{table} has a key twice"
            system = ("_fivetran_synced", "_fivetran_deleted")
            types = {name: str(kind) for name, kind in shape.columns.items() if name not in system}
            found[str(table).replace(writer.default_schema, "tester", 1)] = types, set(shape.key), by_key
    return found


def values(destination, table="tester.t", column="v"):
    """One column of the live rows of a table with a key of one column."""
    rows = comparable(destination)[table][2]
    return {key: row[column] for (key,), row in rows.items() if not row["_fivetran_deleted"]}
