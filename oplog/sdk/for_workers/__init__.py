"""A worker that is not forked imports the connector anew, and of this process it inherits only `sys.path`."""

from contextlib import AbstractContextManager
from pathlib import Path

from oplog.api.isolation import first_on_the_path


def sdk_for_workers() -> AbstractContextManager[None]:
    return first_on_the_path(Path(__file__).parent)
