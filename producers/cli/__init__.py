"""The `deadhead` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import signal
import sys

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.text import printable
from producers.cli import commands
from producers.cli.app import app
from producers.plugins import modules_of


def main() -> None:
    gc.set_threshold(200_000)  # Above what a page of a list takes: it makes many objects and no cycles.
    atexit.register(gc.freeze)  # The last collection would take a tenth of a short command's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that cannot show a name.
    modules_of(commands)
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that children are stopped and files removed.
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script starts `deadhead up &` with it ignored.
    try:
        app(prog_name="deadhead")
    except DeadheadError as error:
        print(f"deadhead: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
