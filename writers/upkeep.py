"""What `oplog maintain` did to a table."""

import msgspec


class TableUpkeep(msgspec.Struct):
    """`files_before` and `files_after` are the data and delete files in use.

    `kept_snapshots` were old enough to expire, but the table's settings keep them. `deleted_files` counts the
    `leftover_files` too. If a step could not be done, `refusal` says why, and the counts are those of the other steps.
    """

    table: str
    files_before: int = 0
    files_after: int = 0
    expired_snapshots: int = 0
    deleted_files: int = 0
    refusal: str | None = None
    kept_snapshots: int = 0
    leftover_files: int = 0
    moved_uploads: int = 0
    removed_refs: list[str] = msgspec.field(default_factory=list)  # The names of tags and branches.
