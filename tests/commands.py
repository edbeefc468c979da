"""Runs a `deadhead` command inside the test's own process, for tests to which a real process would add only time."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from unittest.mock import patch

import pytest
import typer.main

from producers.cli import main
from tests.harness import Command

_get_command_once = cache(typer.main.get_command)
"""Builds the parsers of all commands. Typer would do so for every call, which takes longer than most commands do."""


def in_process(*arguments, env=None, stdin=b""):
    """Run the command to its end, and return its exit status and its output. `env` adds to the environment."""
    with (
        patch.dict(os.environ, env or {}),
        patch("sys.argv", ["deadhead", *map(str, arguments)]),
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        patch("signal.signal"),  # The command must not replace pytest's signal handlers.
        patch("typer.main.get_command", _get_command_once),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return Command(exit_info.value.code, stdout.getvalue(), stderr.getvalue())


def invoke(system, *arguments, env=None, stdin=b""):
    """Run the command with the system's policy, Redis and kubeconfig, as `system.cli` does in a real process."""
    return in_process(*arguments, env=system.env | (env or {}), stdin=stdin)
