import os
import time
from importlib import metadata

import pytest


@pytest.fixture
def official(tmp_path_factory, monkeypatch):
    """Surroundings in which the official SDK goes nowhere: no telemetry, no version check, no look-up of imports."""
    try:
        metadata.version("fivetran-connector-sdk")
    except metadata.PackageNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the official SDK; `oplog fivetran` says how")
    home = tmp_path_factory.mktemp("home")
    (stamp := home / ".fivetran/connector_sdk/_last_version_check").parent.mkdir(parents=True)
    stamp.write_text(str(int(time.time())))
    (home / "pipreqs").write_text('#!/bin/sh\n: > "$3"\n')
    (home / "pipreqs").chmod(0o755)
    for name, value in {"HOME": home, "DO_NOT_TRACK": 1, "PATH": f"{home}{os.pathsep}{os.environ['PATH']}"}.items():
        monkeypatch.setenv(name, str(value))
