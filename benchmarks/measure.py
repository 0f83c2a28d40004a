"""Times whole processes, and watches their memory."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import workloads

ROOT = Path(__file__).parents[1]
DUCKDB, WAREHOUSE = ("debug",), "files/warehouse.db"
ICEBERG, LAKE = ("run", "--to", "iceberg:files/lake"), "files/lake"
WRITERS = {"DuckDB": (DUCKDB, WAREHOUSE), "Iceberg": (ICEBERG, LAKE)}
_QUIET = {"DO_NOT_TRACK": "1", "RUNTIME__DLTHUB_TELEMETRY": "false", "AWS_EC2_METADATA_DISABLED": "true"}
_ROUNDS = 3
_POLL_SECONDS = 0.05
_POLLS_FOR_EACH_SEARCH = 10  # Finding a process's children reads all of /proc.


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float = 0  # Of the process and its children together.
    output: str = ""
    cpu_seconds: float = 0  # Of the process and its children together.
    own_cpu_seconds: float = 0  # Of the process alone.

    def each(self, count: int) -> "Timing":
        """The time of one among `count` like steps."""
        return Timing(self.seconds / count, self.peak_mb, self.output)

    def as_printed(self) -> "Timing":
        """The seconds that the process printed last, where only a part of its work is compared."""
        return Timing(float(self.output.split()[-1]))


@dataclass(frozen=True)
class Bench:
    """What a section measures with. A trial runs once at a small size, only to show that the section works."""

    root: Path
    is_trial: bool

    def folder(self, name: str) -> Path:
        """Empty, whatever it held before."""
        shutil.rmtree(folder := self.root / name, ignore_errors=True)
        folder.mkdir()
        return folder

    def size(self, full: int, trial: int) -> int:
        return trial if self.is_trial else full

    def medians(self, one_round: Callable[[], Mapping[str, Timing]]) -> dict[str, Timing]:
        """The median time and the highest peak under each name.

        A round measures every side once, so that a busy spell of the machine falls on all sides alike.
        """
        results = [one_round() for _ in range(self.size(_ROUNDS, 1))]
        return {
            name: Timing(
                statistics.median(result[name].seconds for result in results),
                max(result[name].peak_mb for result in results),
                last.output,
            )
            for name, last in results[-1].items()
        }


def timed(
    folder: Path, module: str, *arguments: object, env: Mapping[str, str] | None = None, under: Sequence[str] = ()
) -> Timing:
    """Runs `python -m module` in `folder`, or has the command `under` run it."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, **_QUIET, "PYTHONPATH": search_path, **(env or {})}
    command = [*under, sys.executable, "-m", module, *map(str, arguments)]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        started, cpu_before = time.perf_counter(), _cpu_of_children()
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT)
        watch = _Watch(process)
        status = process.wait()
        seconds = time.perf_counter() - started
        output.seek(0)
        watch.stop()
        cpu_seconds = _cpu_of_children() - cpu_before
        timing = Timing(seconds, watch.peak_bytes / 1e6, output.read(), cpu_seconds, watch.own_cpu_seconds)
    if status:
        raise SystemExit(f"{module} {arguments} failed:\n{timing.output[-3000:]}")
    return timing


def sync(
    project: Path,
    workload: str,
    command: Sequence[str] = DUCKDB,
    *,
    env: Mapping[str, str] | None = None,
    under: Sequence[str] = (),
    **configuration: object,
) -> Timing:
    """Runs one of `benchmarks/workloads` as the connector of `project`, on top of what is there."""
    shutil.copy(workloads.path_of(workload), project / "connector.py")
    (project / "configuration.json").write_text(json.dumps({name: str(value) for name, value in configuration.items()}))
    return timed(project, "oplog", *command, env=env, under=under)


def _cpu_of_children() -> float:
    return os.times().children_user + os.times().children_system


class _Watch:
    def __init__(self, process: psutil.Process) -> None:
        self.peak_bytes = 0
        self.own_cpu_seconds = 0.0
        self._process = process
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        family, polls = [self._process], 0
        while not self._stopped.wait(_POLL_SECONDS):
            polls += 1
            with suppress(psutil.Error):
                self.own_cpu_seconds = sum(self._process.cpu_times()[:2])
                if polls % _POLLS_FOR_EACH_SEARCH == 3:
                    family = [self._process, *self._process.children(recursive=True)]
            self.peak_bytes = max(self.peak_bytes, sum(map(_resident_bytes, family)))


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:  # It has ended.
        return 0
