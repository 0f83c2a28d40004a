"""Takes one destination to any checkpoint: along its line, or by a move to another. It also brings back lost tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from oplog.errors import OplogError
from oplog.log.checkpoints import checkpoints_after, checkpoints_on
from oplog.log.lines import Line
from oplog.log.reader import Log
from oplog.log.records import RunStarted
from oplog.model import Declaration, Position, TableName
from oplog.words import listed
from replay.fold.fold import TableMissing
from replay.load.known import KnownDestination, label_of, read_note, table_digest, write_note
from replay.load.loader import Commit, Loader, LoadOptions
from replay.load.messages import Say
from replay.load.reading import Undeliverable, Uploads, check_whole, is_pruned, tables_touched, uploads_in, whole_line
from replay.load.scratch import scratch_tables
from replay.load.standing import MissingTables, standing_of
from writers.destination import Destination
from writers.protocol import Contents, TableChange, Writer


class NotRebuiltUnasked(OplogError):
    """A shared destination has lost tables that the log can rebuild. Its owner may have meant to drop them."""


@dataclass(frozen=True)
class Move:
    """What it takes to make a destination hold another line's tables."""

    changes: list[TableChange]
    dropped: frozenset[TableName]


class Delivery:
    """`reached` is the checkpoint that the destination stands for. Unless `is_placed`, the log lacks its position."""

    def __init__(
        self,
        log: Log,
        destination: Destination,
        writer: Writer,
        contents: Contents,
        options: LoadOptions,
        *,
        scratch: Path,
        say: Say,
        rebuilds: bool,
        keeps_notes: bool = True,
    ) -> None:
        self.log = log
        self.label = label_of(destination, log)
        self.contents = contents
        self.note = read_note(log, self.label)
        standing = standing_of(log, self.label, contents, self.note)
        self.reached, self.is_placed = standing.number or 0, standing.number is not None
        self.loader = Loader(log, writer, options, contents.position, scratch)
        self.loader.adopted = contents.own - contents.mixed if standing.has_more else frozenset()
        self.missing = MissingTables(log, self.reached, contents, self.note, self.loader.names)
        self.loader.is_missing = lambda table: table in self.missing
        self.is_resync = False
        self.rebuilt: list[TableName] = []
        self._is_local = destination.local_path is not None
        self._writer = writer
        self._options = replace(options, default_schema=writer.default_schema)
        self._scratch = scratch
        self._say = say
        self._rebuilds = rebuilds
        self._keeps_notes = keeps_notes
        self._is_noted = True

    @property
    def line(self) -> Line:
        return self.log.lines.line(self.reached)

    @property
    def mixed(self) -> frozenset[TableName]:
        return self._writer.contents().mixed | self.loader.adopted

    def finish_files(self) -> None:
        """A crash may have come between a commit and the placing of its uploads."""
        if self.is_placed and self.reached and not self.loader.adopted:
            noted = self.note.checkpoint if self.note else 0
            self._restore_uploads(self.log.lines.line(noted) if noted else self.line.up_to(self.reached - 1))

    def go_to(self, target: int) -> Iterator[Commit]:
        """Raises `Undeliverable`, with nothing changed, if the log cannot take it there."""
        there = self.log.lines.line(target)
        if self.needs_a_move(target):
            yield self.carry_out(self.plan_move(target), target)
        else:
            self.loader.take(checkpoints_on(self.log, there.without(self.line)))
            yield from self.load()
            if self.reached != target:  # What lay between changes no table.
                yield self.carry_out(Move([], frozenset()), target)

    def follow(self, after: int) -> None:
        """From now on, `load` takes the checkpoints that are logged after this one, as they become durable."""
        self.loader.take(checkpoints_after(self.log.reopened(), after))

    def load(self) -> Iterator[Commit]:
        if not self._is_noted:
            self.keep_note()
        while True:
            try:
                for commit in self.loader.load():
                    self.reached, self.is_placed, self._is_noted = commit.number, True, False
                    yield commit
                    self.keep_note()
                return
            except TableMissing as missing:
                waiting = self.loader.next_waiting
                assert waiting
                self.is_resync |= isinstance(waiting.opening, RunStarted) and waiting.opening.is_resync
                declared = (self.loader.names.table(declaration.table) for declaration in waiting.opening.declarations)
                self.restore({missing.table, *declared})

    def needs_a_move(self, target: int) -> bool:
        here, there = self.line, self.log.lines.line(target)
        lacking = there.without(here)
        return (
            here.without(there).last_change > 0
            or any(position.number not in there for position in self._half_made().values())
            or any(part.span.kind == "redeclaration" for part in lacking.parts)
            or is_pruned(self.log, lacking)
        )

    def plan_move(self, target: int) -> Move:
        """Replaces the tables that either line touched after they parted, and drops those that the new one lacks."""
        log, contents, there = self.log, self._writer.contents(), self.log.lines.line(target)
        pieces = self.line.without(there), there.without(self.line)
        left, joined = (tables_touched(log, piece, self.loader.names) for piece in pieces)
        touched = None if left is None or joined is None else left | joined | contents.ahead.keys()
        own = contents.own if touched is None else contents.own & touched
        self._refuse_rows_from_elsewhere(own & self.mixed)
        changes = self._rebuilt(target, lambda table: touched is None or table in touched)
        rebuilt = {change.table for change in changes}
        self._refuse_rows_from_elsewhere(rebuilt & (contents.tables - contents.own))
        return Move(changes, own - rebuilt)

    def check_redeclaration(self, number: int, declarations: Sequence[Declaration]) -> None:
        """Before it is logged: declarations that the line cannot be folded under would spoil it for every command."""
        tables = {self.loader.names.table(declaration.table) for declaration in declarations}
        self._refuse_rows_from_elsewhere(self.mixed & tables)
        self._rebuilt(number, tables.__contains__)

    def carry_out(self, move: Move, target: int) -> Commit:
        here, writer = self.line, self._writer
        self.keep_note()  # After a crash, it says which line's uploads are in place.
        # A dropped table's uploads go first, since it may take the table to reach them.
        for table, path in self._uploads_on(here) if move.dropped else ():
            if table in move.dropped:
                writer.remove_file(table, path)
        reshaped = self.loader.commit(self.log.lines.position(target), move.changes, move.dropped)
        self.reached, self.is_placed = target, True
        self._restore_uploads(here, but_not=move.dropped)
        self.missing = MissingTables(self.log, target, writer.contents(), self.note, self.loader.names)
        self.missing.settle(set(move.dropped))
        self.keep_note()
        return Commit(target, reshaped=reshaped, rows=sum(len(change.rows) for change in move.changes))

    def restore(self, tables: Iterable[TableName] | None) -> None:
        """Rebuilds those of these tables that were dropped or rolled back; with None, all that were."""
        contents = self._writer.contents()

        def is_lost(table: TableName) -> bool:
            return table in contents.rolled_back or (table not in contents.tables and table in self.missing)

        lost = None if tables is None else set(filter(is_lost, tables))
        if lost or (lost is None and (self.missing or contents.rolled_back)):
            self.log = self.log.reopened()
            try:
                self._rebuild(is_lost if lost is None else lost.__contains__)
            except (Undeliverable, NotRebuiltUnasked) as error:
                surely = [
                    t for t in lost or contents.rolled_back if t in contents.tables or self.missing.is_surely_gone(t)
                ]
                is_sure = surely or (lost is None and self.missing.is_any_surely_gone)
                if self.is_resync:  # It fetches every row again.
                    self.loader.adopted |= contents.rolled_back
                elif isinstance(error, NotRebuiltUnasked):
                    raise
                elif is_sure:
                    cause = f"{self.label} has lost {listed(surely) if surely else 'tables'}, and cannot get them back"
                    raise Undeliverable(f"{cause}: {error}") from None
            self.missing.settle(lost or set())

    def keep_note(self, *, passed: int = 0) -> None:
        """Says that the destination holds `reached`, uploads included, and that nothing up to `passed` waits for it."""
        if not self._keeps_notes:
            return
        contents, log_id, before = self._writer.contents(), self.log.log_id, self.note
        once_there = self.missing.once_there
        for table in contents.own:
            once_there.setdefault(table_digest(log_id, table), self.reached)
        note = KnownDestination(
            self.label,
            self.reached,
            self._is_local,
            shown=self.loader.shown if self.is_placed else None,
            passed=max(passed, before.passed if before else 0, before.checkpoint if before else 0),
            naming=contents.naming,
            tables=dict(once_there),
        )
        if note != before:
            write_note(self.log, note)
        self.note, self._is_noted = note, True

    def close(self) -> None:
        self.loader.close()

    def _rebuild(self, is_lost: Callable[[TableName], bool]) -> None:
        self._refuse_rows_from_elsewhere(frozenset(filter(is_lost, self.mixed)))
        if (start := self.line.midway_start) and start.had_tables:
            raise Undeliverable("the log began after they were first filled")
        if not (changes := self._rebuilt(self.reached, is_lost)):
            return
        tables = [change.table for change in changes]
        if not self._rebuilds:
            raise NotRebuiltUnasked(f"{self.label} has lost {listed(tables)}, which someone dropped or rolled back")
        self._say(
            "INFO", f"rebuilding {listed(tables)} from the log, since someone dropped or rolled back what was there"
        )
        self.loader.commit(self.log.lines.position(self.reached), changes)
        for (table, path), chunks in self._uploads_on(self.line).items():
            if table in tables:
                self._writer.put_file(table, path, (chunk.payload() for chunk in chunks))
        self.missing.settle(set(tables))
        self.rebuilt += tables

    def _rebuilt(self, number: int, is_wanted: Callable[[TableName], bool]) -> list[TableChange]:
        included, stored = self._options.is_included, self._writer.contents().tables
        options = replace(self._options, is_included=lambda table: included(table) and is_wanted(table))
        with scratch_tables(self.log, number, options, self._scratch) as folded:
            return [TableChange(name, *table, replaces_all=name in stored) for name, table in folded.tables().items()]

    def _refuse_rows_from_elsewhere(self, tables: frozenset[TableName] | set[TableName]) -> None:
        if tables:
            raise Undeliverable(f"replacing {listed(tables)} would lose rows that did not come from this log")

    def _half_made(self) -> dict[TableName, Position]:
        return dict(self.contents.ahead) if self.loader.shown == self.contents.position else {}

    def _restore_uploads(self, before: Line, but_not: frozenset[TableName] = frozenset()) -> None:
        """Gives every path that either line has written since they parted the file that the present one has there."""
        log, now, names = self.log, self.line, self.loader.names
        joined = now.without(before)
        paths = self._uploads_on(now) if is_pruned(log, joined) else uploads_in(checkpoints_on(log, joined), names)
        if left := uploads_in(checkpoints_on(log, before.without(now)), names).keys() - paths.keys():
            wanted = self._uploads_on(now)
            paths |= {place: wanted[place] for place in left & wanted.keys()}
            # Without the whole line, it is not known whether a path held an earlier file.
            with suppress(Undeliverable):
                check_whole(log, now)
                for table, path in left - wanted.keys():
                    if table not in but_not:
                        self._writer.remove_file(table, path)
        for (table, path), chunks in paths.items():
            if self._options.is_included(table):
                self._writer.put_file(table, path, (chunk.payload() for chunk in chunks))

    def _uploads_on(self, line: Line) -> Uploads:
        return uploads_in(whole_line(self.log, line), self.loader.names)
