"""Replays a log into any destination, with no connector."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress

import msgspec

from oplog.errors import OplogError, Unavailable, Unloadable
from oplog.log.reader import Cursor, Log
from oplog.log.records import RunStarted
from oplog.model import Declaration, Naming, TableName
from replay.choices import choose_checkpoint, choose_table, logged_naming, require_unpruned, source_tables
from replay.load.known import label_of, note_checkpoint
from replay.load.loader import CURRENT_SCHEMA, Commit, Loader, LoadOptions
from replay.load.messages import Say
from replay.load.recovery import check_position, choose_naming, resume_after
from replay.load.retry import LAST_WAITS_SECONDS
from replay.load.skipping import thrown_away
from replay.rules.names import Names
from state.scratch import scratch_folder
from writers.destination import Destination
from writers.protocol import Contents


class Replayed(msgspec.Struct):
    """The destination went from checkpoint `first - 1` to `last`; with no `checkpoints`, it was there already."""

    destination: str
    first: int
    last: int
    checkpoints: int
    rows: int
    where: str


def rebuild(
    log: Log,
    destination: Destination,
    *,
    until: int | None = None,
    tables: Sequence[str] = (),
    naming: Naming | None = None,
    coalesce: bool = False,
    declarations: Sequence[Declaration] | None = None,
    say: Say = lambda level, text: None,
    on_commit: Callable[[Commit], None] = lambda commit: None,
) -> Replayed:
    """Goes on from the destination's position. `declarations` stand in for the logged ones."""
    last, label = choose_checkpoint(log, until), label_of(destination, log)
    sources = source_tables(log) if tables else set()
    with scratch_folder() as scratch, closing(destination.open(log.id, scratch)) as writer:
        contents = writer.contents()
        naming = choose_naming(contents, naming, logged_naming(log), say)
        included = {choose_table(table, sources, Names(naming, writer.default_schema)) for table in tables}
        options = LoadOptions(
            naming,
            coalesce or destination.coalesces,
            _describe_options(included, declarations),
            included.__contains__ if included else lambda table: True,
            declarations,
        )
        _check(log, contents, label, options.replay_options, until)
        skipped = thrown_away(log, contents, last)
        position = contents.position.number or skipped
        require_unpruned(log, position)
        if skipped:
            say(
                "INFO",
                f"the tables were started afresh after checkpoint {skipped}; --until {skipped} gives the old ones",
            )
        elif not position and _began_from_a_state(log):
            say("WARNING", "this log began from a state that was not empty, so it lacks whatever was synced before")
        replayed = Replayed(label, position + 1, max(last, position), 0, 0, "")
        reached = max(resume_after(log, destination, contents), skipped, log.pruned_to)
        with closing(Loader(log, writer, options, reached, scratch)) as loader:
            for commit in _patiently(loader, last, label, say):
                if commit.last.number > position:
                    replayed.checkpoints += len(commit.checkpoints)
                    replayed.rows += commit.rows
                    on_commit(commit)
                _note(log, destination, commit.last.number)
            _note(log, destination, replayed.last)
            replayed.where = writer.where(list(loader.written) or sorted(contents.tables))
        return replayed


def _check(log: Log, contents: Contents, label: str, replay_options: str, until: int | None) -> None:
    check_position(log, contents, label)
    position = max(position.number for position in (contents.position, *contents.ahead.values()))
    if position and contents.replay_options != replay_options:
        raise OplogError(
            f"{label} was filled with other replay options ({contents.replay_options or 'none'}). Nothing was "
            "changed. Use the same options and schema, or another destination."
        )
    if until is not None and position > until:
        raise OplogError(f"{label} is at checkpoint {position}, which is past {until}. Replay into a new destination.")


def _patiently(loader: Loader, until: int, label: str, say: Say) -> Iterator[Commit]:
    waits = iter(LAST_WAITS_SECONDS)
    while True:
        try:
            for commit in loader.load(until):
                waits = iter(LAST_WAITS_SECONDS)
                yield commit
            return
        except Unloadable as error:
            raise OplogError(
                f"{label} cannot take checkpoint {error.checkpoint}, and stays before it: {error}"
                + (f" The row: {error.row[:1000]}" if error.row else "")
            ) from None
        except Unavailable as error:
            if (seconds := next(waits, None)) is None:
                raise OplogError(f"{error}. {label} has checkpoint {loader.reached}; replay again to go on.") from None
            say("WARNING", f"{error} (trying again in {seconds:g} s)")
            time.sleep(seconds)


def _describe_options(tables: set[TableName], declarations: Sequence[Declaration] | None) -> str:
    options = [f"--table {table}" for table in sorted(tables)]
    if declarations is not None:
        digest = hashlib.sha256(msgspec.json.encode(declarations, order="sorted")).hexdigest()[:12]
        options.append(f"{CURRENT_SCHEMA} {digest}")
    return " ".join(options)


def _began_from_a_state(log: Log) -> bool:
    runs = (record for _, record in Cursor(log, log.first_segment) if isinstance(record, RunStarted))
    return next((run.state != b"{}" for run in runs), False)


def _note(log: Log, destination: Destination, checkpoint: int) -> None:
    with suppress(OSError):  # A log that was copied here may be read-only.
        note_checkpoint(log, destination, checkpoint)
