"""Runs a command in this process, where starting one would show nothing more."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from producers.cli import main
from tests.harness import Command


def in_process(*arguments, env=None, stdin=b""):
    with (
        patch.dict(os.environ, env or {}),
        patch("sys.argv", ["deadhead", *map(str, arguments)]),
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        patch("signal.signal"),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return Command(ending.value.code, stdout.getvalue(), stderr.getvalue())


def invoke(system, *arguments, env=None, stdin=b""):
    """As `system.cli`."""
    return in_process(*arguments, env=system.env | (env or {}), stdin=stdin)
