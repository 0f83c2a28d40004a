"""What the engine runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from oplog.model import Declaration, State

if TYPE_CHECKING:
    from oplog.sink.sink import Sink


class Source(Protocol):
    def schema(self, configuration: dict[str, str]) -> Sequence[Declaration]:
        """The tables that it declares. It may also emit into others."""

    def update(self, configuration: dict[str, str], state: State, sink: "Sink") -> None:
        """Emits everything that is new since `state`. The run fails if this raises."""
