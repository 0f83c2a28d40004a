"""Takes a destination from checkpoint to checkpoint, each exactly once."""

import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from oplog.errors import Conflict, OplogError, Unavailable, Unloadable
from oplog.log.checkpoints import Checkpoints, LoggedCheckpoint
from oplog.log.ledger import is_set_aside
from oplog.log.reader import Log
from oplog.model import Declaration, Naming, TableName
from replay.findings.inspector import Inspector
from replay.fold.fold import Fold, ShapeChanges, Target
from replay.fold.workspace import Workspace
from replay.rules.names import Names
from writers.protocol import ChangeSet, Shape, Writer

CURRENT_SCHEMA = "--current-schema"
_GROUP_CHECKPOINTS_MAX = 4096
_GROUP_BYTES_MAX = 32 << 20
_CONFLICTS_MAX = 30


@dataclass(frozen=True)
class LoadOptions:
    naming: Naming
    coalesce: bool
    replay_options: str = ""
    is_included: Callable[[TableName], bool] = lambda table: True
    declarations: Sequence[Declaration] | None = None
    places_files: bool = True
    default_schema: str | None = None  # In place of the writer's own.


@dataclass(frozen=True)
class Commit:
    """Checkpoints that the destination now has, files included, and the tables whose shape they changed."""

    checkpoints: Sequence[LoggedCheckpoint]
    reshaped: Sequence[tuple[TableName, Shape | None, Shape]] = field(default_factory=list)

    @property
    def last(self) -> LoggedCheckpoint:
        return self.checkpoints[-1]

    @property
    def rows(self) -> int:
        return sum(checkpoint.record.counts.rows for checkpoint in self.checkpoints)


class Loader:
    """Loads the checkpoints after `reached`. Those that the destination has already only get their files placed."""

    def __init__(self, log: Log, writer: Writer, options: LoadOptions, reached: int, scratch: Path) -> None:
        self.reached = reached
        self.names = Names(options.naming, options.default_schema or writer.default_schema)
        self.inspector: Inspector | None = None
        self.written: dict[TableName, None] = {}
        self.is_midway = False  # Some of the next checkpoint's tables have it already.
        self._log = log
        self._writer = writer
        self._options = options
        self._workspace = Workspace(scratch)
        self._checkpoints = Checkpoints(log, reached)
        self._waiting: deque[LoggedCheckpoint] = deque()
        self._group_size = _GROUP_CHECKPOINTS_MAX
        self._shown = 0

    def load(self, until: int | None = None) -> Iterator[Commit]:
        """Up to `until`, or the log's durable end. After `Unavailable`, calling again goes on from where it was."""
        conflicts = 0
        while self._read_ahead(until):
            try:
                commit = self._commit_next(until)
            except Conflict:
                conflicts += 1
                if conflicts > _CONFLICTS_MAX:
                    raise
                time.sleep(random.uniform(0, 0.02 * conflicts))
                continue
            except (OSError, MemoryError) as error:
                raise Unavailable(f"loading failed: {str(error) or 'out of memory'}") from error
            if commit:
                conflicts = 0
                for _ in commit.checkpoints:
                    self._waiting.popleft()
                self.reached = commit.last.number
                yield commit

    @property
    def waiting_count(self) -> int:
        """Of those that have been read ahead."""
        return len(self._waiting)

    @property
    def next_waiting(self) -> LoggedCheckpoint:
        return self._waiting[0]

    def close(self) -> None:
        self._workspace.close()

    def _read_ahead(self, until: int | None) -> bool:
        self._log.refresh()
        waiting_bytes = sum(checkpoint.size_bytes for checkpoint in self._waiting)
        checkpoints = iter(self._checkpoints)
        while len(self._waiting) < _GROUP_CHECKPOINTS_MAX and waiting_bytes < _GROUP_BYTES_MAX:
            if until is not None and (self._waiting[-1].number if self._waiting else self.reached) >= until:
                break
            if (checkpoint := next(checkpoints, None)) is None:
                break
            if not is_set_aside(self._log.ledger, checkpoint.number):
                self._waiting.append(checkpoint)
                waiting_bytes += checkpoint.size_bytes
        return bool(self._waiting) and (until is None or self._waiting[0].number <= until)

    def _commit_next(self, until: int | None) -> Commit | None:
        """None if the group has to be split first."""
        contents = self._writer.contents()
        if contents.position.number < self._shown:
            raise OplogError(f"the destination went back from checkpoint {self._shown} while loading. Run again.")
        self._shown, self.is_midway = contents.position.number, bool(contents.ahead)
        if self._waiting[0].number <= self._shown:
            group = [checkpoint for checkpoint in self._waiting if checkpoint.number <= self._shown]
            if group[-1].number == self._shown and group[-1].position != contents.position:
                raise OplogError("a copy of this project is writing to the same destination. Stop one of them.")
            self._place_files(group)
            return Commit(group)

        group, options = self._next_group(until), self._options
        target = Target(self._writer, contents, self.names, options.is_included, options.declarations)
        inspector = Inspector() if self.inspector else None
        try:
            changes = Fold(group, target, self._workspace, inspector).changes()
            self._writer.check_files([(table, path) for table, path, _ in self._files(group)])
            reshaped = [(c.table, old, c.shape) for c in changes if (old := self._writer.shape(c.table)) != c.shape]
            position = group[-1].position
            change_set = ChangeSet(contents.position, position, options.naming, options.replay_options, changes)
            self._shown = self._writer.commit(change_set).number
        except (ShapeChanges, Unloadable) as error:
            if len(group) == 1 and isinstance(error, Unloadable):
                error.checkpoint = group[0].number
                raise
            self._group_size = (len(group) + 7) // 8
            return None
        self._group_size = min(self._group_size * 64, _GROUP_CHECKPOINTS_MAX)
        self.written.update(dict.fromkeys(change.table for change in changes))
        if self.inspector and inspector:
            self.inspector.join(inspector)
        self._place_files(group)
        return Commit(group, reshaped)

    def _next_group(self, until: int | None) -> list[LoggedCheckpoint]:
        """A group ends with its run, and at files, so that after a crash only the last checkpoint's can be missing."""
        group = [self._waiting[0]]
        size_bytes = group[0].size_bytes
        for checkpoint in islice(self._waiting, 1, self._group_size if self._options.coalesce else 1):
            size_bytes += checkpoint.size_bytes
            is_past = size_bytes > _GROUP_BYTES_MAX or (until is not None and checkpoint.number > until)
            if is_past or checkpoint.run.run != group[0].run.run or group[-1].operations.uploads:
                break
            group.append(checkpoint)
        return group

    def _files(self, group: Sequence[LoggedCheckpoint]) -> Iterator[tuple[TableName, str, Iterator[bytes]]]:
        for checkpoint in group if self._options.places_files else ():
            for upload, chunks in checkpoint.operations.uploads:
                if self._options.is_included(table := self.names.table(upload.table)):
                    yield table, upload.path, (chunk.payload() for chunk in chunks)

    def _place_files(self, group: Sequence[LoggedCheckpoint]) -> None:
        for table, path, chunks in self._files(group):
            self._writer.put_file(table, path, chunks)
