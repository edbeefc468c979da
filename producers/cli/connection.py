"""The Redis that a command works on, and the name under which it does."""

import getpass
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from deadhead.base.settings import Settings, state_folder
from deadhead.ledger import Ledger
from producers.cli.output import note
from producers.cli.private_redis import private_redis


def sender() -> str:
    with suppress(KeyError, OSError):
        return f"cli:{getpass.getuser()}"
    return "cli"


@contextmanager
def open_ledger() -> Iterator[Ledger]:
    """On the Redis that DEADHEAD_REDIS_URL names, else on the private one, which children then find there too."""
    with ExitStack() as stack:
        if not (url := Settings().redis_url):
            url = os.environ["DEADHEAD_REDIS_URL"] = stack.enter_context(private_redis())
            stack.callback(os.environ.pop, "DEADHEAD_REDIS_URL")
            note(f"DEADHEAD_REDIS_URL is not set: budget, pause and audit are local to {state_folder()}")
        yield Ledger.open(url)
