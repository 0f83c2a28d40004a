"""Runs the `oplog` command as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "oplog"]
KEYED = [{"table": "t", "primary_key": ["id"]}]
CONNECTOR = """\
from datetime import date, datetime, timezone
from decimal import Decimal
from fivetran_connector_sdk import Connector, Logging as log, Operations as op

def update(configuration, state):
{body}

connector = Connector(update=update, schema=lambda configuration: {tables!r})
"""


def write_connector(project, body, tables=KEYED):
    """`body` is that of update(), and starts at line 6."""
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    Path(project, "connector.py").write_text(CONNECTOR.format(body=body, tables=tables), encoding="utf-8")


def start(project, *arguments, env=None, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | {name: str(v) for name, v in (env or {}).items()}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=project, env=environment, encoding="utf-8", **options)


def oplog(project, *arguments, status=0, typed=None, **options):
    """What it printed, on both streams. Fails the test unless it exits with `status`; None takes any."""
    process = start(project, *arguments, **({"stdin": subprocess.PIPE} if typed else {}), **options)
    try:
        output, _ = process.communicate(typed, timeout=120)
    finally:
        process.kill()
    assert status in (None, process.returncode), f"exit status {process.returncode}:\n{output}"
    return output
