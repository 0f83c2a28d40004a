"""Drops old segments. A pending deferred truncate needs none of them: each segment's ledger carries it on."""

import msgspec

from oplog.log.base import Summary, base_bytes, saved_at
from oplog.log.format import START_FILE, Boundary, Kind, base_name
from oplog.log.lines import Flag
from oplog.log.reader import Log, segment_numbers
from replay.load.known import known_destinations


class PrunePlan(msgspec.Struct):
    """The `segments` before `first_kept` go, and with them the checkpoints up to `last_checkpoint`.

    `needed_by` are the known destinations that lack checkpoints of the segments that were asked to go.
    """

    first_kept: int
    segments: int
    size_bytes: int
    last_checkpoint: int
    needed_by: list[str]


def plan_prune(
    log: Log,
    before_checkpoint: int | None = None,
    before_time_us: int | None = None,
    *,
    keeps_needed: bool = True,
    keeps_last: bool = True,
) -> PrunePlan:
    """Whole segments go, oldest first. Unless it `keeps_last`, the caller begins a new one before it prunes."""
    # A destination that already lacks pruned checkpoints cannot use the rest.
    lines = log.lines
    lacks = {d.label: lines.line(d.head(lines)).without(lines.line(d.checkpoint)) for d in known_destinations(log)}
    lacks = {label: line for label, line in lacks.items() if not line.up_to(log.pruned_to).changes_rows}
    first_kept, last_checkpoint, needed_by = log.first_segment, log.pruned_to, set()
    for number in range(log.first_segment, log.end.segment + (not keeps_last and log.last_segment_has_entries)):
        ledger = log.opening_ledger(number + 1) if number < log.end.segment else log.ledger
        if before_checkpoint is not None and ledger.position.number >= before_checkpoint:
            break
        if before_time_us is not None and ledger.time_us >= before_time_us:
            break
        needed_by |= {label for label, line in lacks.items() if line.up_to(ledger.position.number).changes_rows}
        if needed_by and keeps_needed:
            break
        first_kept, last_checkpoint = number + 1, ledger.position.number
    going = [log.path(number) for number in segment_numbers(log.folder) if number < first_kept]
    return PrunePlan(first_kept, len(going), sum(p.stat().st_size for p in going), last_checkpoint, sorted(needed_by))


def prune(log: Log, plan: PrunePlan) -> None:
    """The new start is durable before anything goes, so a crash leaves only segments that nobody reads."""
    if plan.first_kept > log.first_segment:
        heads = {log.lines.head(span.state_file) for span in log.lines.spans}
        kept = [
            saved
            for head in heads
            if head <= plan.last_checkpoint
            and log.lines.has_flag(head, Flag.HAS_PENDING_TRUNCATES)
            and (saved := saved_at(log, head))
        ]
        log.save_index()
        log.disk.replace(
            log.folder / base_name(plan.first_kept),
            b"".join(base_bytes(log, plan.first_kept, [(Kind.RECORD, 0, Summary(kept))])),
        )
        log.disk.remove(log.folder / base_name(log.first_segment))
        log.disk.replace(log.folder / START_FILE, Boundary(log.log_id, plan.first_kept, 0).pack())
    for number in segment_numbers(log.folder):
        if number < plan.first_kept:
            log.disk.remove(log.path(number))
    log.disk.sync_folder(log.folder)
