"""Random operations, types, checkpoints and failures give the model's tables, in every destination."""

import os
import random

import pytest

from oplog.log import appender
from oplog.sink import intake, uniform
from replay.fold import fold, merge
from tests.support import model
from tests.support.destinations import comparable
from tests.support.engine import sync
from tests.support.stories import story
from writers import spool
from writers.duckdb.destination import DuckDBFile
from writers.postgres.destination import Postgres

SEEDS = int(os.environ.get("OPLOG_TEST_SEEDS", 6))


def check_story(seed, folder, destination, monkeypatch):
    rng, expected = random.Random(seed), model.Model()
    for run in story(seed, has_nul=not isinstance(destination, Postgres)):
        monkeypatch.setattr(intake, "BUFFER_BYTES", rng.choice([1, 200, 1 << 20]))
        monkeypatch.setattr(uniform, "UNIFORM_FROM_ROWS", rng.choice([1, 200]))
        monkeypatch.setattr(appender, "SEGMENT_FRAMES", rng.choice([1, 1000]))
        monkeypatch.setattr(fold, "KEPT_BYTES_MAX", rng.choice([0, 1 << 20]))
        monkeypatch.setattr(spool, "MEMORY_BYTES_MAX", rng.choice([0, 1 << 30, 1 << 30]))
        monkeypatch.setattr(spool, "_WORTH_A_FILE_BYTES", 0)
        monkeypatch.setattr(merge, "_PART_BYTES", rng.choice([1, 300, 1 << 20]))
        eagerness = rng.choice([0, 0.3, 1])
        result = sync(run, folder, destination, coalesce=True, takes_turn=lambda e=eagerness: rng.random() < e)
        assert result.succeeded == expected.run(run), result.error
        assert comparable(destination) == model.comparable(expected.tables)
        assert result.state == expected.state


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_destination_follows_the_model(seed, tmp_path, destination, monkeypatch):
    check_story(seed, tmp_path, destination, monkeypatch)


@pytest.mark.parametrize("seed", range(1000, 1000 + 5 * SEEDS))
def test_more_stories_in_duckdb(seed, tmp_path, monkeypatch):
    check_story(seed, tmp_path, DuckDBFile(str(tmp_path / "destination.db")), monkeypatch)
