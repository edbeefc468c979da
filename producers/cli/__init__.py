"""The `deadhead` command.

Start reading in `commands/`, which declares each command with its flags and its help. A command parses its input, calls
`deadhead.operations` or a feature, and prints the answer. It never writes to a cluster: for that it sends an event.

- `app.py` has the Typer application, and the flags that several commands share.
- `fleet.py` loads the policy with its clusters. `connection.py` opens Redis, and `private_redis.py` starts a local one
  if none is named.
- `session.py` sends events and waits for their results, with a temporary worker if no other is running.
- `output.py` prints tables, JSON and notes, and `views/` lays out each sort of answer.
- `applications.py`, `scanning.py`, `snow_reading.py`, `snow_writing.py`, `starting_policy.py` and `tanka.py` are the
  bodies of the longer commands.

Imports are lazy on purpose. Every run, even `deadhead --help`, imports `app.py` and all of `commands/`. Pydantic,
Redis, Rich and the Kubernetes client take far longer to import than the help takes to print. So those modules import
only Typer and the light parts of `deadhead.base` at the top, and each command imports the rest inside its function.
`benchmarks/startup.py` measures that.

The exit status is 0 for success, 1 for a failure, 2 for bad input, and 3 if work is held or blocked.
"""

import atexit
import gc
import io
import signal
import sys
from typing import NoReturn

from deadhead.base.errors import DeadheadError, InvalidInput, Transient
from deadhead.base.text import printable
from producers.cli import commands
from producers.cli.app import app
from producers.plugins import import_submodules

GC_THRESHOLD = 200_000
"""The allocations between two garbage collections.

That is more than one page of a Kubernetes list takes. Parsing a page makes many objects and no reference cycles, so a
collection in the middle of it would free nothing.
"""


def main() -> None:
    """Run the command that `sys.argv` names. An expected error becomes one line on standard error."""
    gc.set_threshold(GC_THRESHOLD)
    # Skip the collection at exit, which would take a tenth of a short command's time.
    atexit.register(gc.freeze)

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape the characters of a name that the terminal's encoding lacks, instead of crashing on them.
        sys.stdout.reconfigure(errors="backslashreplace")

    # Importing a module of commands registers those commands with `app`.
    import_submodules(commands)

    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, _exit_on_signal)
    # A script that runs `deadhead up &` starts it with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    try:
        app(prog_name="deadhead")
    except DeadheadError as error:
        print(f"deadhead: {printable(_with_remedy(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)


def _with_remedy(error: DeadheadError) -> str:
    """Word an error for the user. An outage of Redis keeps its remedy apart from its message."""
    if not isinstance(error, Transient):
        return str(error)
    from deadhead.ledger.outages import Outage  # This brings in the Redis client, which many commands do without.

    if isinstance(error, Outage) and error.remedy:
        return f"{str(error).rstrip('.')}: {error.remedy}"
    return str(error)


def _exit_on_signal(signal_number: int, _frame: object) -> NoReturn:
    """Exit by an exception, so that child processes are stopped and temporary files are removed on the way out."""
    sys.exit(128 + signal_number)
