"""A folder with a `connector.py`, as a source."""

import sys
from collections.abc import Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from oplog.api.console import Console
from oplog.errors import OplogError
from oplog.model import Declaration, State
from oplog.sdk.connector import Connector, ConnectorSource, running_in
from oplog.sdk.module import supply_sdk

if TYPE_CHECKING:
    from oplog.sink import Sink


class ProjectSource:
    """The connector is loaded by `schema`, so that a run logs a failure to load like any other."""

    def __init__(self, folder: Path, console: Console) -> None:
        self._folder = folder
        self._console = console
        self._path = folder / "connector.py"
        if not self._path.is_file():
            raise OplogError(f"there is no connector.py in {folder}. Run oplog in a connector's folder, or name one.")

    def schema(self, configuration: dict[str, str]) -> Sequence[Declaration]:
        supply_sdk()
        with running_in(self._folder, self._console, configuration):
            connector = getattr(self._import(), "connector", None)
        if not isinstance(connector, Connector):
            raise OplogError(
                f"{self._path} has no Connector object named `connector`. "
                "Add: connector = Connector(update=update, schema=schema)"
            )
        self._source = ConnectorSource(connector, self._folder, self._console)
        return self._source.schema(configuration)

    def update(self, configuration: dict[str, str], state: State, sink: "Sink") -> None:
        self._source.update(configuration, state, sink)

    def _import(self) -> ModuleType:
        """Under the name `connector`, so that helpers which import it get this very module."""
        spec = spec_from_file_location("connector", self._path)
        assert spec
        module = sys.modules["connector"] = module_from_spec(spec)
        # Not from cached bytecode, which misses an edit of the same length within the same second.
        exec(compile(self._path.read_bytes(), self._path, "exec", dont_inherit=True), vars(module))
        return module
