import os
import shutil
import tempfile
from pathlib import Path
from uuid import uuid4

import pytest

import oplog.api  # noqa: F401  Before anything imports Arrow, as in a command.
from tests.iceberg import server
from writers.duckdb.destination import DuckDBFile
from writers.iceberg.destination import LocalIceberg, checked_catalog

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith(("FIVETRAN_", "OPLOG_KEY"))]:
    del os.environ[name]


def pytest_configure(config):
    """Under pytest-xdist, the first process owns the catalog server's folder, and its workers inherit the name."""
    if not hasattr(config, "workerinput"):
        folder = Path(tempfile.mkdtemp(prefix="oplog-catalog-"))
        os.environ["OPLOG_TEST_SERVER_FOLDER"] = str(folder)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        config.add_cleanup(lambda: server.stop(folder))


def pytest_collection_finish(session):
    if not session.config.option.collectonly and any("rest_settings" in test.fixturenames for test in session.items):
        server.start_early(Path(os.environ["OPLOG_TEST_SERVER_FOLDER"]))


@pytest.fixture
def rest_settings():
    """A destination file's content, for a new namespace in the test run's REST catalog."""
    return server.settings(Path(os.environ["OPLOG_TEST_SERVER_FOLDER"])) | {"namespace": f"n{uuid4().hex[:12]}"}


@pytest.fixture(params=["duckdb", "local", "rest"])
def destination(request, tmp_path):
    """A new, empty destination of each kind."""
    if request.param == "rest":
        return checked_catalog(request.getfixturevalue("rest_settings"), {})
    if request.param == "local":
        return LocalIceberg(str(tmp_path / "lake"))
    return DuckDBFile(str(tmp_path / "destination.db"))
