"""Puts the decision of where a run starts into words: what follows, or why it stops and how to go on."""

from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from oplog.errors import OplogError
from oplog.log.lines import MIDWAY, Lines
from oplog.words import checkpoint_range, listed
from replay.load.decision import Decision
from replay.load.delivery import Delivery
from replay.load.messages import Say, Start
from replay.load.offers import RESYNC
from replay.load.states import StatePlace, last_equal_by_file


class Situation(NamedTuple):
    """The destination stands at `reached`. `refusal` says why the log cannot take it to the state, if it cannot."""

    request: Start
    delivery: Delivery
    reached: int
    place: StatePlace
    refusal: str


def announce(decision: Decision, situation: Situation, say: Say) -> None:
    """A stop is raised."""
    request, delivery, reached, place, _ = situation
    label, name, lines = delivery.label, request.state_file, delivery.log.lines
    offers = replace(request.offers, state_file="" if name == lines.last_state_file else name)
    lacking = lines.line(place.number).without(lines.line(reached))
    lack = f"{label} lacks {checkpoint_range(lacking.first, lacking.last)}"
    standing = f"is at {describe_line(lines, reached)}" if reached else "has no checkpoint"
    two_lines = f"{label} {standing}, and the state is at {describe_line(lines, place.number)}"
    until = () if place.number == lines.head(name) else ("--until", place.number)
    match decision:
        case Decision.GO_ON:
            return
        case Decision.GO_ON_FROM_A_NEW_STATE:
            say("WARNING", f"no checkpoint has saved this state, so {label} gets only what comes after it")
        case Decision.GO_ON_MISSING_DELETES:
            say("WARNING", f"{lack}, and the state is empty, so their deletes are missed. To get them, {RESYNC}.")
        case Decision.CATCH_UP if lacking.changes_rows:
            say("INFO", f"{lack}, which the state has passed: catching it up from the log")
            if lines.line(place.number).midway_start and not reached:
                say("WARNING", MIDWAY)
        case Decision.CATCH_UP:
            return
        case Decision.MOVE:
            say("INFO", f"{two_lines}: moving it there. What it held is still in the log.")
        case Decision.STOP_UNREADABLE:
            table, cause = min(
                item for item in delivery.contents.unreadable.items() if delivery.missing.was_there(item[0])
            )
            _stop(
                f"table {table} of {label} cannot be read, so its position is not known: {cause.rstrip('.')}",
                "mend that",
            )
        case Decision.STOP_NOT_IN_THE_LOG:
            what, number = (name, place.number) if delivery.is_placed else (label, delivery.contents.position.number)
            _stop(
                f"{what} is at a checkpoint {number} which is not in this log; the log was restored, or the "
                "project was copied",
                f"go back to what this log has with {offers.rewind(lines.furthest_head(name))}, or {RESYNC}. "
                "Either keeps the destination's rows",
            )
        case Decision.STOP_PARTIAL:
            _stop(
                f"{label} was filled by `oplog replay` with {delivery.contents.replay_options}, so a sync "
                "cannot go on from it",
                "use another destination",
            )
        case Decision.STOP_AMBIGUOUS:
            span = lines.span_of(place.number)
            assert span
            equal = last_equal_by_file(lines, span.state_digest_of(place.number))
            replay = request.offers.replay
            copies = (
                f"{replay('--until', number, '--move')} if it is a copy of {file}" for file, number in equal.items()
            )
            _stop(
                f"this state was saved only for {listed(equal)}, so it may be a copy, or another account's own",
                f"fill the destination with {', or '.join(copies)}; or else {RESYNC}",
            )
        case Decision.STOP_UNPUBLISHED:
            _stop(
                f"{lack}, which the state has passed, and they are not published unasked",
                f"publish them with {offers.replay(*until)}, or {RESYNC}",
            )
        case Decision.STOP_ANOTHER_LINE:
            here, there = lines.line(reached), lines.line(place.number)
            move = offers.replay(*until, "--move")
            others = {part.span.state_file for part in here.without(there).parts} - {name, ""}
            # On a destination that they share, a move would take the other files' rows, and theirs would take these.
            if others and (fork := here.fork_with(there)) and there.up_to(fork).last_of(name):
                next_step = (
                    f"keep what {listed(others)} put there by going back with {offers.rewind(fork)}, or replace that "
                    f"with {move}"
                )
            else:
                next_step = (
                    f"check that they belong together and replace its rows with {move}, or name another state or "
                    "destination"
                )
            _stop(f"{two_lines}, which is on another line", next_step)
        case Decision.STOP_UNDELIVERABLE:
            _stop(f"{two_lines}, and the log cannot take it there: {situation.refusal}", RESYNC)


def describe_line(lines: Lines, number: int) -> str:
    span = lines.span_of(number)
    if span is None:
        return "no checkpoint"
    if lines.is_set_aside(number):
        return f"checkpoint {number}, which has since been set aside"
    origin = f", of {span.state_file}" if span.state_file else ""
    return f"checkpoint {number} (line {lines.numbered()[span.first]}{origin})"


def _stop(cause: str, next_step: str) -> NoReturn:
    raise OplogError(f"{cause}. Nothing was changed. To go on, {next_step}.")
