import os

import pytest

from writers.destination import DuckDBFile

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith(("FIVETRAN_", "OPLOG_KEY"))]:
    del os.environ[name]


@pytest.fixture(params=["duckdb"])
def destination(request, tmp_path):
    """A new, empty destination of each kind."""
    return DuckDBFile(str(tmp_path / "destination.db"))
