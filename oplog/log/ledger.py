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
            _enter_set_aside(ledger, record)


def is_set_aside(ledger: Ledger, checkpoint: int) -> bool:
    return any(first <= checkpoint <= last for first, last in ledger.set_aside)


def last_standing(ledger: Ledger) -> int:
    """The last checkpoint that is not set aside."""
    number = ledger.position.number
    for first, last in reversed(ledger.set_aside):
        if first <= number <= last:
            number = first - 1
    return number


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
    ledger.run = run
    ledger.deferred_truncates = [
        truncate
        for truncate in ledger.deferred_truncates
        if truncate.first_checkpoint <= ledger.position.number and not truncate.done_at_checkpoint
    ]


def _enter_set_aside(ledger: Ledger, set_aside: SetAside) -> None:
    ledger.set_aside.append((set_aside.first, set_aside.last))
    ledger.last_change = min(ledger.last_change, last_standing(ledger))
    ledger.declarations_are_checkpointed = not (ledger.run and ledger.run.declarations)
    ledger.deferred_truncates = [t for t in ledger.deferred_truncates if t.first_checkpoint < set_aside.first]
    for truncate in ledger.deferred_truncates:
        if truncate.done_at_checkpoint >= set_aside.first:
            truncate.done_at_checkpoint = 0
