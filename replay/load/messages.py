"""What a run and its loader say to each other. The log is the queue: these carry only wake-ups and results."""

from collections.abc import Callable

from msgspec import Struct

from oplog.log.records import Finding
from oplog.model import Naming
from writers.destinations import AnyDestination

# Takes a level (INFO, WARNING, ...) and a line for the user.
Say = Callable[[str, str], None]


class Start(Struct, tag=True):
    """Open the destination, and load whatever waits. `given_state`, if any, stands in for the file's."""

    project: str
    destination: AnyDestination
    naming: Naming | None
    coalesce: bool
    state_file: str
    given_state: bytes | None


class Wake(Struct, tag=True):
    pass


class Finish(Struct, tag=True):
    pass


class Ready(Struct, tag=True):
    state: bytes
    naming: Naming
    label: str
    skips_to: int
    is_fresh_start: bool


class Said(Struct, tag=True):
    level: str
    text: str


class Committed(Struct, tag=True):
    checkpoint: int
    rows: int
    findings: list[Finding]


class Failed(Struct, tag=True):
    """`set_aside_from` is the checkpoint that the run's own destination can never take, if that is the cause."""

    message: str
    row: str | None = None
    set_aside_from: int | None = None
    may_pass: bool = False


class Finished(Struct, tag=True):
    checkpoint: int
    findings: list[Finding]
    where: str


Request = Start | Wake | Finish
Reply = Ready | Said | Committed | Failed | Finished
