"""Loads a project's log into warehouse.db, with or without looking for findings. Usage: PROJECT with|without"""

import sys
from contextlib import closing
from pathlib import Path

from oplog.api.location import log_at
from oplog.log.checkpoints import checkpoints_after
from oplog.model import Position
from replay.findings.inspector import Inspector
from replay.load.loader import Loader, LoadOptions
from writers.duckdb.destination import DuckDBFile

project, way = sys.argv[1:]
log, here = log_at(project, None), Path.cwd()
with closing(DuckDBFile("warehouse.db").open(log.id, here)) as writer:
    loader = Loader(log, writer, LoadOptions("fivetran"), Position(), here)
    loader.inspector = Inspector() if way == "with" else None
    loader.take(checkpoints_after(log, 0))
    for _ in loader.load():
        pass
