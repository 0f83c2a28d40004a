"""What `debug` and `run` share: a process that is there for one sync."""

import gc
import sys
from pathlib import Path
from typing import Any, NoReturn

from oplog import api
from oplog.api.loader_start import started_early


def sync_and_exit(project: str, **settings: Any) -> NoReturn:
    with started_early(Path(project).resolve()):
        gc.disable()
        sync, _ = api.sync, api.Sink  # Each name is imported on first use.
        # What we have imported stays to the end, so the collector need not look at it again, even on the way out.
        gc.freeze()
        gc.enable()
        sys.exit(sync(project=project, **settings).exit_status)
