"""Fails one step of a random story, recovers, and checks the promise against the model."""

import random
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from oplog.errors import Unavailable
from oplog.log import appender
from oplog.log.cipher import Key
from oplog.log.verification import check_frames
from tests.simulation.disk import FAULTS, Died, FaultyDisk
from tests.support import model
from tests.support.destinations import comparable
from tests.support.engine import Script, open_log, sync, warehouse
from tests.support.stories import story
from writers.duckdb.destination import DuckDBFile
from writers.iceberg.destination import LocalIceberg


class WatchedWriter:
    """A commit can fail before it is made, or after, with its reply lost."""

    def __init__(self, writer, disk, commits):
        self._writer, self._disk, self._commits = writer, disk, commits

    def commit(self, changes):
        try:
            self._disk.step(needs_space=True)
            position = self._writer.commit(changes)
            if position != changes.previous:  # A catalog with no table has nowhere to keep it.
                self._commits.append(position.number)
            self._disk.step()
        except OSError as error:
            raise Unavailable(str(error)) from error
        return position

    def __getattr__(self, name):
        return getattr(self._writer, name)


@contextmanager
def watching(disk, commits):
    """The commits of every destination that is opened on this disk are steps that can fail."""

    def watched(kind):
        def open_writer(destination, log_id, scratch, on_disk=None, *, open_plainly=kind.open, **options):
            writer = open_plainly(destination, log_id, scratch, on_disk, **options)
            return WatchedWriter(writer, disk, commits) if on_disk is disk else writer

        return patch.object(kind, "open", open_writer)

    with watched(DuckDBFile), watched(LocalIceberg):
        yield


@dataclass
class AcknowledgingSink:
    """Notes each checkpoint that returns, and swallows errors as many connectors do."""

    sink: object
    acknowledge: object

    def checkpoint(self, state):
        with suppress(Exception):
            self.sink.checkpoint(state)
            self.acknowledge(state["n"])

    def __getattr__(self, name):
        return getattr(self.sink, name)


class Scenario:
    """The seed picks the story, the destination, and whether the log is encrypted or discarded as it is loaded."""

    def __init__(self, seed, fault, at_step):
        self.name = f"seed {seed}, {fault} at step {at_step}"
        self._seed, self.fault, self._at_step = seed, fault, at_step
        self._runs = story(seed, runs=2, calls=16, breaks_rules=False, checkpoints=0.3)
        self._disk = FaultyDisk(random.Random(self.name))
        self._settings = {"key": Key(bytes(32)) if seed % 2 else None, "retain": "none" if seed % 3 == 2 else "all"}
        self._commits, self._acknowledged = [], None

    def check(self):
        """Returns how many steps the story took."""

        with (
            tempfile.TemporaryDirectory() as self._folder,
            watching(self._disk, self._commits),
            patch.object(appender, "SEGMENT_FRAMES", 8),
        ):
            expected, steps = self._play()
            self._check_recovery(expected)
        return steps

    def _play(self):
        disk, expected, turns = self._disk, model.Model(), random.Random(self._seed)
        disk.arm(self.fault, self._at_step)
        for number, run in enumerate(self._runs, 1):
            succeeds = expected.run(run)
            result = self._sync(self._source(number, run), takes_turn=lambda: turns.random() < 0.6)
            assert self.fault or result.succeeded == succeeds, f"{self.name}: {result.error}"
            if self._settings["retain"] == "none":
                expected.declared = {}  # What the run declared is pruned with it.
            if result and result.succeeded:
                self._acknowledged = number, None
            if self._at_step and disk.steps >= self._at_step:
                break
        return expected, disk.steps

    def _source(self, number, run):
        def acknowledge(mark):
            self._acknowledged = number, mark

        return Script(lambda sink, state: run.update({}, state, AcknowledgingSink(sink, acknowledge)), run.tables)

    def _check_recovery(self, expected):
        disk, given = self._disk, []
        history, state = [(None, {}, {})], {}
        for (run, mark), tables in expected.snapshots.items():
            state = state if mark is None else {"n": mark}
            history.append(((run, mark), model.comparable(tables), state))
        assert self._tables() in [tables for _, tables, _ in history], f"{self.name}: part of a checkpoint shows"

        def only_recover(sink, state):
            given.append(state)
            raise RuntimeError("so that nothing more is committed")

        if self.fault == "power cut":
            disk.cut_power()
        disk.arm(disk.rng.choice(FAULTS), disk.rng.randint(1, 40))  # Recovery is hit too.
        self._sync(Script(only_recover, []))
        disk.cut_power()
        disk.arm(None, None)
        given.clear()
        result = self._sync(Script(only_recover, []))
        assert given, f"{self.name}: the next run does not start: {result.error}"
        allowed = history[[mark for mark, _, _ in history].index(self._acknowledged) :]
        assert (self._tables(), *given) in [entry[1:] for entry in allowed], f"{self.name}: a checkpoint was lost"
        assert self._commits == sorted(set(self._commits)), f"{self.name}: applied twice: {self._commits}"
        assert check_frames(open_log(self._folder)).damage is None, f"{self.name}: the log is left damaged"

    def _sync(self, source, **options):
        with suppress(Died, OSError):
            return sync(source, self._folder, self._destination(), disk=self._disk, **self._settings, **options)

    def _destination(self):
        lake = LocalIceberg(str(Path(self._folder, "lake").resolve()))
        return lake if self._seed % 4 == 3 else warehouse(self._folder)

    def _tables(self):
        destination = self._destination()
        return comparable(destination) if destination.local_path.exists() else {}


def scenarios(seed, every=1):
    """Each fault at each step of the seed's story; or, for a quick sample, at one step in `every`."""
    steps = Scenario(seed, None, None).check()
    for offset, fault in enumerate(FAULTS):
        yield from (Scenario(seed, fault, step) for step in range(1 + (seed + offset) % every, steps + 1, every))
