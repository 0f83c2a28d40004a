"""`oplog fivetran`: the official SDK's command line on our engine."""

import json
from importlib import metadata

import pytest

from oplog import api
from oplog.errors import OplogError
from oplog.sdk.official.command import supply_core
from tests.conformance.cases import CASES
from tests.conformance.harness import check
from tests.support.cli import oplog, write_connector
from tests.support.destinations import values
from tests.support.engine import killed, pages, sync, warehouse

# The SDK has no deferred truncate, and sends an integer past 64 bits as a float.
BEYOND_THE_SDK = ("deferred-truncate-survives-a-failure", "inferred-types")


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case.name not in BEYOND_THE_SDK], ids=lambda c: c.name)
def test_conformance(case, official, tmp_path):
    assert check(case, tmp_path, command=["fivetran", "debug"]) == []


def test_the_connector_gets_the_recovered_state_and_its_line_is_logged(official, tmp_path):
    sync(pages(1), tmp_path)
    killed(pages(2), tmp_path)
    (tmp_path / "configuration.json").write_text("{}")
    write_connector(tmp_path, "op.upsert('t', {'id': 0, 'v': str(state)}); op.checkpoint({})\nraise KeyError('x')")
    oplog(tmp_path, "fivetran", "debug", status=1)
    assert values(warehouse(tmp_path))[0] == "{'page': 3}"
    assert "connector.py:7" in api.explain(project=tmp_path).location


def test_a_file_that_is_retried_lands_once(official, tmp_path):
    (tmp_path / "configuration.json").write_text("{}")
    write_connector(
        tmp_path,
        """
        import io
        from fivetran_connector_sdk import FileUpload
        class Breaking(io.BytesIO):
            def read(self, size):
                return super().read(size) or 1 / 0
        for stream in (Breaking(b"x" * (5 << 20)), io.BytesIO(b"y" * (5 << 20))):
            try:
                op.upsert("t", {"id": 1}, file=FileUpload("a.bin", stream))
            except ZeroDivisionError:
                op.warning("retrying")
        """,
    )
    assert "retrying" in oplog(tmp_path, "fivetran", "debug")
    assert (tmp_path / "files/uploads/tester/t/a.bin").read_bytes() == b"y" * (5 << 20)


def test_its_own_checks_and_messages_come_first(official, tmp_path):
    write_connector(tmp_path, "pass")
    (tmp_path / "configuration.json").write_text(json.dumps({"port": 1}))
    assert "all values must be strings" in oplog(tmp_path, "fivetran", "debug", status=1)


@pytest.mark.parametrize("version", [None, "2.13.1", "3.1.0"])
def test_without_a_known_sdk_it_says_what_to_install(version, monkeypatch):
    def installed(name):
        if version is None:
            raise metadata.PackageNotFoundError(name)
        return version

    monkeypatch.setattr(metadata, "version", installed)
    with pytest.raises(OplogError, match="pip install --no-deps"):
        supply_core()


def test_what_the_connector_prints_as_it_is_imported_is_masked(official, tmp_path):
    (project := tmp_path / "shop").mkdir()
    write_connector(project, "pass")
    (project / "configuration.json").write_text(json.dumps({"api_key": "sk-4f9a1c77e2"}))
    (project / "eu.json").write_text(json.dumps({"api_key": "sk-88c1d0e5aa"}))
    with (project / "connector.py").open("a") as file:
        file.write("print('the keys are sk-4f9a1c77e2 and sk-88c1d0e5aa')\n")
    output = oplog(tmp_path, "fivetran", "debug", "shop", "--configuration", "eu.json")
    assert "the keys are <api_key> and <api_key>" in output
    assert "sk-" not in output
