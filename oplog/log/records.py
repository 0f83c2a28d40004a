"""Control records: everything in the log that is not rows or a file's bytes. They are stored as MessagePack."""

from typing import Literal

import msgspec

from oplog.model import Declaration, Naming, Position, SourceTable

Outcome = Literal["succeeded", "failed", "interrupted"]


class Counts(msgspec.Struct, omit_defaults=True):
    """Calls that the sink took."""

    upserts: int = 0
    updates: int = 0
    deletes: int = 0
    truncates: int = 0
    checkpoints: int = 0
    file_uploads: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(int.__add__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))

    @property
    def rows(self) -> int:
        return self.upserts + self.updates + self.deletes


class Finding(msgspec.Struct, frozen=True):
    """Quiet damage: something that did not fail the run, but that its author would want to know."""

    kind: str
    table: str | None
    column: str | None
    count: int
    example: str
    message: str


class DeferredTruncate(msgspec.Struct):
    table: SourceTable
    time_us: int
    first_checkpoint: int  # The one that follows the call.
    done_at_checkpoint: int = 0


class _Record(msgspec.Struct, tag=True, omit_defaults=True):
    pass


class RunStarted(_Record):
    run: int
    declarations: list[Declaration]
    state: bytes
    state_file: str
    destination: str
    naming: Naming
    versions: dict[str, str]
    # The destination does without the checkpoints up to this one, since the run fetches everything again.
    skips_to: int = 0
    # And the tables that those had made are gone: the user threw them away, with the state.
    is_fresh_start: bool = False


class Checkpoint(_Record):
    number: int
    state: bytes | None  # None for the closing checkpoint of a run that made no other.
    counts: Counts
    row_bytes: int
    closing: bool = False
    deferred_truncates: list[DeferredTruncate] = []


class Truncate(_Record):
    table: SourceTable
    seq: int
    deferred: bool = False


class Uploaded(_Record):
    """The last `chunks` file chunks before this record are one whole file."""

    table: SourceTable
    path: str
    size_bytes: int
    chunks: int


class Warned(_Record):
    message: str


class CallRefused(_Record):
    operation: str
    table: str
    column: str | None
    error: str
    row: str | None  # As JSON, with long values cut short.
    location: str


class SetAside(_Record):
    """No replay applies the checkpoints from `first` to `last`."""

    first: int
    last: int
    reason: str
    row: str | None = None


class FindingsNoted(_Record):
    """The run's findings so far; a later one replaces it."""

    findings: list[Finding]


class RunEnded(_Record):
    outcome: Outcome
    counts: Counts
    committed: int  # The last checkpoint that the destination had by then.
    error: str = ""
    traceback: str = ""
    location: str = ""
    row: str | None = None


class Ledger(_Record):
    """What the frames so far add up to. It opens every segment, so that reading can start at any of them."""

    run: RunStarted | None = None
    position: Position = Position()
    chain: bytes = b""
    time_us: int = 0
    set_aside: list[tuple[int, int]] = []
    lost: list[tuple[int, int]] = []  # Those of `set_aside` whose frames a repair took out.
    fresh_starts: list[int] = []  # The last checkpoint before each.
    deferred_truncates: list[DeferredTruncate] = []
    # The last checkpoint that could change a table, and whether the run's declarations have had a checkpoint.
    last_change: int = 0
    declarations_are_checkpointed: bool = True


Record = (
    RunStarted | Checkpoint | Truncate | Uploaded | Warned | CallRefused | SetAside | FindingsNoted | RunEnded | Ledger
)

encode_record = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(Record).decode
