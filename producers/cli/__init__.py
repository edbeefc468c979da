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

_ORDER = (
    "demo scan plan run up watch api clusters doctor submit jobs explain audit pause resume approve retry cancel "
    "restore apply prune tree resources schema"
)


def _arrange_help() -> None:
    """Commands in the order in which people meet them, each with its whole first line."""
    rank = {name: place for place, name in enumerate(_ORDER.split())}
    for each in app.registered_commands:
        assert each.callback and each.callback.__doc__
        each.name, each.short_help = each.name or each.callback.__name__, each.callback.__doc__.splitlines()[0]
    app.registered_commands.sort(key=lambda each: rank.get(each.name or "", len(rank)))


def main() -> None:
    gc.set_threshold(20_000)  # Imports and long lists make many objects and little garbage.
    atexit.register(gc.freeze)  # The last collection would take a tenth of a short command's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that cannot show a name.
    modules_of(commands)
    _arrange_help()
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that children are stopped and files removed.
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script starts `deadhead up &` with it ignored.
    try:
        app(prog_name="deadhead")
    except DeadheadError as error:
        print(f"deadhead: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
