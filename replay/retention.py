"""Drops old segments. A pending deferred truncate needs none: each segment's ledger carries it on."""

from dataclasses import dataclass

from oplog.log.format import START_FILE, Mark
from oplog.log.reader import Log, segment_numbers
from replay.destinations import known_destinations


@dataclass(frozen=True)
class PrunePlan:
    """The segments before `first_kept`, which hold the checkpoints up to `last_checkpoint`.

    `needed_by` are the known destinations that lack some of them.
    """

    first_kept: int
    segments: int
    size_bytes: int
    last_checkpoint: int
    needed_by: list[str]


def plan_prune(log: Log, before_checkpoint: int | None = None, before_time_us: int | None = None) -> PrunePlan:
    """Whole segments go, oldest first, and never the last one."""
    first_kept = log.first_segment
    while first_kept < log.end.segment:
        ledger = log.opening_ledger(first_kept + 1)
        if before_checkpoint is not None and ledger.position.number >= before_checkpoint:
            break
        if before_time_us is not None and ledger.time_us >= before_time_us:
            break
        first_kept += 1
    going = [number for number in segment_numbers(log.folder) if number < first_kept]
    last_change = log.opening_ledger(first_kept).last_change if first_kept > log.first_segment else 0
    return PrunePlan(
        first_kept,
        len(going),
        sum(log.path(number).stat().st_size for number in going),
        log.segment(first_kept).header.checkpoints_before,
        [known.label for known in known_destinations(log) if log.last_pruned_change <= known.checkpoint < last_change],
    )


def prune(log: Log, plan: PrunePlan) -> None:
    """The new start is durable before anything goes, so a crash leaves only segments that nobody reads."""
    if plan.first_kept > log.first_segment:
        log.disk.replace(log.folder / START_FILE, Mark(log.log_id, plan.first_kept, 0).pack())
    for number in segment_numbers(log.folder):
        if number < plan.first_kept:
            log.disk.remove(log.path(number))
    log.disk.sync_folder(log.folder)


def discard_loaded(log: Log, before_checkpoint: int) -> list[str]:
    """Prunes as far as every known destination has come, and returns those that held it back."""
    plan = plan_prune(log, before_checkpoint)
    behind = [known for known in known_destinations(log) if known.label in plan.needed_by]
    prune(log, plan_prune(log, min(known.checkpoint for known in behind) + 1) if behind else plan)
    return plan.needed_by
