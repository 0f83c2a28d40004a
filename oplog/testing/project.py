"""A connector, and a temporary project to sync it in."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from oplog import api
from oplog.model import DELETED, SYNCED, State
from oplog.run.console import Console
from oplog.run.result import Result
from oplog.sdk.connector import ConnectorSource
from oplog.sdk.project import connector_of, import_connector
from oplog.testing.resuming import FailingAfter, first_difference

if TYPE_CHECKING:
    from oplog.api.querying import Operation


@dataclass
class Synced(Result):
    """A run's result, with short ways to its rows and operations."""

    def rows(self, table: str, *, deleted: bool = False) -> list[dict[str, Any]]:
        """A table's live rows, or its deleted ones, as they are now: in key order, without those two system columns."""
        tables = self.tables()
        name = table if table in tables else f"tester.{table}"
        assert name in tables, f"there is no table {table!r}; the tables are {sorted(tables)}"
        found = tables[name].drop_columns([SYNCED])
        rows = found.sort_by([(column, "ascending") for column in found.column_names]).to_pylist()
        return [row for row in rows if row.pop(DELETED) == deleted]

    @property
    def operations(self) -> "list[Operation]":
        """This run's upserts, updates, deletes and truncates, in the order emitted."""
        return [operation for operation in api.open_log(project=self.project) if operation.run == self.run]


class TemporaryProject:
    """`module` is the imported `connector.py`, to patch. Syncs share the state, the log and the tables in `folder`."""

    def __init__(self, connector_folder: Path, folder: Path) -> None:
        self.folder = folder
        self._connector_folder = connector_folder
        self._checks = count(1)
        imported = sys.modules.get("connector")
        is_imported = Path(getattr(imported, "__file__", "")).resolve() == connector_folder / "connector.py"
        self.module: ModuleType = (
            imported if imported and is_imported else import_connector(connector_folder, Console(), {})
        )

    def sync(
        self,
        configuration: Mapping[str, str] | None = None,
        *,
        state: State | None = None,
        naming: str | None = None,
        succeeds: bool = True,
    ) -> Synced:
        """Runs one sync, and fails the test unless it `succeeds` or fails as that says."""
        __tracebackhide__ = True
        result = api.sync(
            self._source(), project=self.folder, configuration=configuration or {}, state=state, naming=naming
        )
        assert result.succeeded == succeeds, f"the sync {result.outcome}\n{result.traceback or result.error}"
        return Synced(**{field.name: getattr(result, field.name) for field in fields(result)})

    def check_resumable(
        self, configuration: Mapping[str, str] | None = None, *, before_each: Callable[[], object] = lambda: None
    ) -> None:
        """Fails a first sync right after each checkpoint in turn, resumes it, and compares with an unbroken sync.

        This catches a cursor that is saved before its rows. `before_each` can rewind mocks that have a memory.
        """
        __tracebackhide__ = True

        def sync_in(folder: Path, source: api.Source) -> Result:
            folder.mkdir(exist_ok=True)
            before_each()
            return api.sync(source, project=folder, configuration=configuration or {}, quiet=True)

        unbroken = sync_in(self.folder / f"check-{next(self._checks)}", self._source())
        assert unbroken.succeeded, f"the unbroken sync failed\n{unbroken.traceback or unbroken.error}"
        assert unbroken.counts.checkpoints, "the connector makes no checkpoint, so there is nothing to resume from"
        expected = unbroken.tables()
        for checkpoint in range(1, unbroken.counts.checkpoints + 1):
            folder = self.folder / f"check-{next(self._checks)}"
            broken = sync_in(folder, FailingAfter(self._source(), checkpoint))
            story = f"after failing at checkpoint {checkpoint}, and resuming from the state {broken.state}"
            assert broken.counts.checkpoints == checkpoint, (
                f"a sync ended before checkpoint {checkpoint}: {broken.error}"
            )
            resumed = sync_in(folder, self._source())
            assert resumed.succeeded, f"{story}, the sync failed\n{resumed.traceback or resumed.error}"
            difference = first_difference(expected, resumed.tables())
            assert not difference, f"{story}, {difference}. Is the cursor saved before its rows are emitted?"

    def _source(self) -> ConnectorSource:
        return ConnectorSource(connector_of(self.module), self._connector_folder, Console())
