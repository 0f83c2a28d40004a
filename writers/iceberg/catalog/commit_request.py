"""A table's commit, as the body of a request to a REST catalog."""

from collections.abc import Iterator

from writers.iceberg.format.metadata import MAIN, Json, Metadata, TableCommit, set_properties

_RETENTION = ("min-snapshots-to-keep", "max-snapshot-age-ms", "max-ref-age-ms")


def request_for(commit: TableCommit) -> Json:
    table, base = commit.table, commit.base
    uuid, schema_id, snapshot_id = base.version
    requirements: list[Json] = [
        {"type": "assert-table-uuid", "uuid": uuid},
        {"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": snapshot_id},
        {"type": "assert-current-schema-id", "current-schema-id": schema_id},
        {"type": "assert-last-assigned-field-id", "last-assigned-field-id": base.json["last-column-id"]},
        {"type": "assert-default-spec-id", "default-spec-id": base.json["default-spec-id"]},
    ]
    # A branch that has just been written to is no longer old.
    removed = [update["ref-name"] for update in commit.updates if update["action"] == "remove-snapshot-ref"]
    requirements += [
        {"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": base.refs[name]["snapshot-id"]}
        for name in removed
    ]
    return {
        "identifier": {"namespace": [table.schema], "name": table.name},
        "requirements": [{"type": "assert-create"}] if base.is_staged else requirements,
        "updates": [*(_creation(base) if base.is_staged else ()), *_updates(commit)],
    }


def with_retention_of(now: Metadata, commit: TableCommit) -> TableCommit:
    """Moving a branch also sets its retention, and no requirement notices that an owner has just changed that."""
    retention = {name: value for name, value in now.refs.get(MAIN, {}).items() if name in _RETENTION}
    updates = [
        {name: value for name, value in update.items() if name not in _RETENTION} | retention
        if update["action"] == "set-snapshot-ref"
        else update
        for update in commit.updates
    ]
    return TableCommit(commit.table, commit.base, updates)


def _updates(commit: TableCommit) -> Iterator[Json]:
    for update in commit.updates:
        if update["action"] == "remove-snapshots":  # Before 1.9, Iceberg takes one snapshot in each.
            yield from (update | {"snapshot-ids": [snapshot_id]} for snapshot_id in update["snapshot-ids"])
        else:
            yield update


def _creation(staged: Metadata) -> list[Json]:
    return [
        {"action": "assign-uuid", "uuid": staged.json["table-uuid"]},
        {"action": "upgrade-format-version", "format-version": 2},
        {"action": "add-schema", "schema": staged.schema, "last-column-id": staged.json["last-column-id"]},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"spec-id": 0, "fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-location", "location": staged.location},
        set_properties({name: value for name, value in staged.properties.items() if name != "format-version"}),
    ]
