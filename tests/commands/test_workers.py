"""What a connector's worker processes print is masked, however they are started."""

import json
import multiprocessing

import pytest

from tests.support.cli import oplog

CONNECTOR = """
import multiprocessing, sys
from fivetran_connector_sdk import Connector, Logging as log

def work(method, key, token, depth):
    print(f"{method} {depth} printed", key)
    print(f"{method} {depth} complained", token, file=sys.stderr)
    log.info(f"{method} {depth} logged {key}")
    if depth == 1:
        start(method, key, token, 2)
    raise ValueError(f"{method} {depth} raised {key}")

def start(method, *arguments):
    worker = multiprocessing.get_context(method).Process(target=work, args=(method, *arguments))
    worker.start()
    worker.join()

def update(configuration, state):
    start(METHOD, configuration["api_key"], state["refresh_token"], 1)

connector = Connector(update=update)
"""


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_a_worker_and_its_own_worker_are_masked(tmp_path, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    (tmp_path / "connector.py").write_text(f"METHOD = {method!r}{CONNECTOR}")
    (tmp_path / "configuration.json").write_text(json.dumps({"api_key": "sk-4f9a1c77e2"}))
    (tmp_path / "state.json").write_text(json.dumps({"refresh_token": "rt-88c1d0e5aa"}))
    output = oplog(tmp_path, "debug", "--state", "state.json")
    assert "sk-4f9a1c77e2" not in output
    assert "rt-88c1d0e5aa" not in output
    for depth in (1, 2):
        assert f"{method} {depth} complained <refresh_token>" in output
        for verb in ("printed", "logged", "raised"):
            assert f"{method} {depth} {verb} <api_key>" in output
