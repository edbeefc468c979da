"""Runs a command in this process, where starting one would show nothing more."""

from typer.testing import CliRunner

from producers.cli import commands
from producers.cli.app import app
from producers.plugins import modules_of
from tests.harness import Command

modules_of(commands)


def invoke(system, *arguments, env=None, stdin=b""):
    """InvalidInput is raised, not turned into an exit status."""
    done = CliRunner().invoke(app, list(arguments), stdin, system.env | (env or {}), catch_exceptions=False)
    return Command(done.exit_code, done.stdout, done.stderr)
