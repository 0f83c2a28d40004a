"""Keeps the ledger up to date, frame by frame. The appender and every reader do so alike."""

from hashlib import blake2b

from oplog.log.records import Checkpoint, DeferredTruncate, Ledger, Record, RunStarted, SetAside, Truncate
from oplog.model import Position


def enter(ledger: Ledger, header: bytes, time_us: int, record: Record | None) -> None:
    ledger.chain = blake2b(ledger.chain + header, digest_size=16).digest()
    ledger.time_us = time_us
    match record:
        case None:
            pass
        case Checkpoint():
            _enter_checkpoint(ledger, record)
        case RunStarted():
            _enter_run(ledger, record)
        case Truncate(deferred=True):
            ledger.deferred_truncates.append(DeferredTruncate(record.table, time_us, ledger.position.number + 1))
        case SetAside():
            set_aside(ledger, record.first, record.last)


def is_set_aside(ledger: Ledger, checkpoint: int) -> bool:
    return any(first <= checkpoint <= last for first, last in ledger.set_aside)


def last_standing(ledger: Ledger) -> int:
    """The last checkpoint that is not set aside."""
    number = ledger.position.number
    for first, last in reversed(ledger.set_aside):
        if first <= number <= last:
            number = first - 1
    return number


def standing_after(ledger: Ledger, checkpoint: int) -> int:
    """How many checkpoints after this one are not set aside."""
    aside = sum(max(last - max(first - 1, checkpoint), 0) for first, last in ledger.set_aside)
    return max(ledger.position.number - checkpoint - aside, 0)


def built_after(ledger: Ledger, checkpoint: int) -> int:
    """The tables at `checkpoint` are built from those after this one: 0, or the last before a fresh start."""
    return max((last for last in ledger.fresh_starts if last < checkpoint), default=0)


def pending_truncates(ledger: Ledger) -> list[DeferredTruncate]:
    """The deferred truncates that a later run takes over: a checkpoint followed the call, and no run finished it."""
    return [
        truncate
        for truncate in ledger.deferred_truncates
        if truncate.first_checkpoint <= ledger.position.number and not truncate.done_at_checkpoint
    ]


def set_aside(ledger: Ledger, first: int, last: int) -> None:
    ledger.set_aside.append((first, last))
    ledger.last_change = min(ledger.last_change, last_standing(ledger))
    ledger.declarations_are_checkpointed = not (ledger.run and ledger.run.declarations)
    ledger.deferred_truncates = [t for t in ledger.deferred_truncates if t.first_checkpoint < first]
    for truncate in ledger.deferred_truncates:
        if truncate.done_at_checkpoint >= first:
            truncate.done_at_checkpoint = 0


def lose(ledger: Ledger, last: int) -> None:
    """After a repair: the checkpoints up to `last` are gone, but their numbers stay used."""
    first = ledger.position.number + 1
    ledger.deferred_truncates = pending_truncates(ledger)
    if first <= last:
        ledger.position = Position(last, "")
        ledger.lost.append((first, last))
        set_aside(ledger, first, last)


def _enter_checkpoint(ledger: Ledger, checkpoint: Checkpoint) -> None:
    ledger.position = Position(checkpoint.number, ledger.chain.hex())
    if checkpoint.counts.rows or checkpoint.counts.truncates or checkpoint.deferred_truncates:
        ledger.last_change = checkpoint.number
    ledger.declarations_are_checkpointed = True
    if checkpoint.closing:
        for truncate in ledger.deferred_truncates:
            truncate.done_at_checkpoint = checkpoint.number


def _enter_run(ledger: Ledger, run: RunStarted) -> None:
    declared_before = ledger.run.declarations if ledger.run else []
    if run.declarations != declared_before or run.skips_to:
        ledger.declarations_are_checkpointed = not run.declarations
    if run.is_fresh_start and run.skips_to not in ledger.fresh_starts:
        ledger.fresh_starts.append(run.skips_to)
    ledger.run = run
    ledger.deferred_truncates = pending_truncates(ledger)
