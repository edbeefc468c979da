"""The `deadhead` command. Commands import what they need when they run, so that `--help` is quick."""

import signal
import sys

from deadhead.errors import DeadheadError, InvalidInput
from deadhead.text import printable
from producers.cli import commands
from producers.cli.app import app
from producers.plugins import modules_of


def main() -> None:
    modules_of(commands)
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that children are stopped and files removed.
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="deadhead")
    except DeadheadError as error:
        print(f"deadhead: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
