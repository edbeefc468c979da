"""Opens the Redis that a command works on, and names the command as a sender.

That is the Redis in DEADHEAD_REDIS_URL. Without the variable it is the private Redis on this machine, so that a first
`deadhead run` needs no set-up and still has a budget, pauses and an audit log.
"""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.base.local_secrets import backup_key
from deadhead.base.settings import Settings, state_folder
from deadhead.ledger import Ledger
from deadhead.ledger.migrations import open_for_a_command
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.savings import Prices
from producers.cli.output import note
from producers.cli.private_redis import private_redis, up_is_running


def sender_name() -> str:
    """Return the name under which this command appears in jobs and in the audit log."""
    # In a container, the user id may have no name.
    with suppress(KeyError, OSError):
        return f"cli:{getpass.getuser()}"
    return "cli"


def require_running_deadhead(command: str, local: bool | None = None) -> None:
    """Refuse a command that is meant for a running Deadhead, if it would reach only an idle private Redis.

    The command would report success there, while the Deadhead that the user means goes on deleting.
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
    """Open the Redis that DEADHEAD_REDIS_URL names, or else the private Redis.

    While the private Redis is open, its URL is in that variable, so that child processes use it too. So is a key.
    A command that is meant to be run before an upgrade passes `Ledger.open` as the `opener`, which migrates nothing.
    """
    with ExitStack() as stack:
        url = Settings().redis_url
        if not url:
            url = stack.enter_context(private_redis())
            os.environ["DEADHEAD_REDIS_URL"] = url
            stack.callback(os.environ.pop, "DEADHEAD_REDIS_URL")
            stack.enter_context(generated_backup_key())
            note(f"DEADHEAD_REDIS_URL is not set: budget, pause and audit are local to {state_folder()}")
        ledger = opener(url)
        ledger.archive.local_url = cache(_archive_in_local_policy)
        yield ledger


@contextmanager
def generated_backup_key() -> Iterator[Path | None]:
    """Put the generated key into DEADHEAD_BACKUP_KEY for child processes, unless that has one. Yield the key's file."""
    if Settings().backup_key:
        yield None
        return
    key = backup_key()
    os.environ["DEADHEAD_BACKUP_KEY"] = key.value
    try:
        yield key.file
    finally:
        del os.environ["DEADHEAD_BACKUP_KEY"]


def todays_prices(ledger: Ledger) -> Prices | None:
    return ledger.policies.prices(local_policy_if_valid())


def _archive_in_local_policy() -> str | None:
    policy = local_policy_if_valid()
    return policy.archive.url if policy and policy.archive else None


def local_policy_if_valid() -> Policy | None:
    """Load the policy, or return None if it is broken. Commands such as `audit` need none, and must still work."""
    with suppress(InvalidInput):
        return load_policy()
    return None
