"""The Redis that a command works on, and the name under which it does."""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from deadhead.base.errors import InvalidInput
from deadhead.base.settings import Settings, state_folder
from deadhead.ledger import Ledger
from deadhead.ledger.migrations import open_for_a_command
from producers.cli.output import note
from producers.cli.private_redis import private_redis, up_is_running


def sender() -> str:
    with suppress(KeyError, OSError):
        return f"cli:{getpass.getuser()}"
    return "cli"


def require_running_deadhead(command: str, local: bool | None = None) -> None:
    """Refuse a command that is meant for a running Deadhead, if it would reach only an idle private Redis.

    It would report success there, while the Deadhead that the user means goes on deleting.
    `local` is the command's `--local` flag, or None if it has no such flag.
    """
    if Settings().redis_url:
        if local:
            raise InvalidInput(
                "--local means the private Redis, but DEADHEAD_REDIS_URL names another: drop one of them"
            )
        return
    if local or up_is_running():
        return
    remedy = "Set DEADHEAD_REDIS_URL to the Redis that your workers use"
    if local is not None:
        remedy += ", or give --local if you mean only the commands that you run on this machine"
    raise InvalidInput(
        f"`deadhead {command}` has done nothing: DEADHEAD_REDIS_URL is not set, "
        f"and no `deadhead up` runs here on the private Redis. {remedy}"
    )


@contextmanager
def open_ledger(opener: Callable[[str], Ledger] = open_for_a_command) -> Iterator[Ledger]:
    """Open the Redis that DEADHEAD_REDIS_URL names, or else the private one, which children then find there too.

    A command that is meant to be run before an upgrade gives `Ledger.open`, which migrates nothing.
    """
    with ExitStack() as stack:
        if not (url := Settings().redis_url):
            url = os.environ["DEADHEAD_REDIS_URL"] = stack.enter_context(private_redis())
            stack.callback(os.environ.pop, "DEADHEAD_REDIS_URL")
            note(f"DEADHEAD_REDIS_URL is not set: budget, pause and audit are local to {state_folder()}")
        yield opener(url)
