"""The official SDK's checks and encoding alone, into a sink that discards. Usage: ROWS"""

import importlib
import sys
from types import SimpleNamespace

from benchmarks import workloads
from oplog.sdk.official.command import supply_core

supply_core()
operations, runtime, tables = (
    importlib.import_module(f"fivetran_connector_sdk_cli.{name}")
    for name in ("operations", "runtime", "schema_processing")
)
connector = workloads.imported("users", operations.Operations)
configuration = {"kind": "load", "rows": sys.argv[1]}
tables.process_tables(connector.schema(configuration), {})
runtime.install(SimpleNamespace(record=id, checkpoint=id))
connector.update(configuration, {})
