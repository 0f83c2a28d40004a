"""Runs the commands that only read a log, in the test's own process."""

import inspect
import json
import sys
from unittest.mock import patch

from click.testing import CliRunner

from oplog.cli import cli

# Before version 8.2, click keeps standard error out of `stdout` only if asked.
_APART = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}


def ask(project, *arguments, status=0):
    """What it printed, parsed if that is JSON."""
    words = [*map(str, arguments), "--project", str(project)]
    with patch.object(sys, "meta_path", list(sys.meta_path)):  # The command shuts pandas out, and other tests need it.
        result = CliRunner(**(_APART if "--json" in arguments else {})).invoke(cli, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "\x1b" not in result.output or "--csv" in arguments
    return json.loads(result.stdout) if "--json" in arguments else result.output
