"""The table property that says how far a table is in a log, and so how far the destination is."""

from collections.abc import Iterator

import msgspec

from oplog.model import Naming, Position
from writers.iceberg.format.metadata import Json, Metadata, set_properties

_PREFIX = "oplog.position."


class TablePosition(msgspec.Struct, frozen=True):
    """This table has every operation up to `position`, and all the destination's tables have those up to `whole`.

    The two differ in a commit that goes table by table, for each table but the last. So the destination's position
    is the greatest `whole`, and a table whose `position` is past that is ahead. Marks are kept under the log's id
    and the destination's namespace, since several logs and several destinations may meet in one table.
    """

    position: Position
    whole: Position
    naming: Naming
    replay_options: str

    def update(self, log_id: str, namespace: str) -> Json:
        return set_properties({f"{_PREFIX}{log_id}.{namespace}": msgspec.json.encode(self).decode()})


def marks_of(metadata: Metadata, namespace: str) -> Iterator[tuple[str, TablePosition]]:
    """Each log that has written this table as part of that destination, with its mark."""
    for name, value in metadata.properties.items():
        log_id, _, marked_namespace = name.removeprefix(_PREFIX).partition(".")
        if name.startswith(_PREFIX) and marked_namespace == namespace:
            yield log_id, msgspec.json.decode(value, type=TablePosition)
