"""Every failure is classed once, where it enters, so that no caller has to guess whether to retry."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

CONFLICT_ATTEMPTS = 10

T = TypeVar("T")


class DeadheadError(Exception):
    """A failure whose message is meant for a person."""

    status = 0
    """The HTTP status behind it, if there is one."""


class InvalidInput(DeadheadError, ValueError):
    """A policy, event, file or flag is wrong. Commands exit with status 2."""


class NotFound(InvalidInput):
    """What was named is not there, or is none of the caller's business."""


class Transient(DeadheadError):
    """Worth another try. A write that ends so may or may not have happened."""

    def __init__(self, message: str, retry_after: float = 0, status: int = 0) -> None:
        super().__init__(message)
        self.retry_after, self.status = retry_after, status


class NoAnswer(Transient):
    """A cluster could not be reached, or its reply did not come whole."""

    def __init__(self, message: str, cluster: str, timed_out: bool) -> None:
        super().__init__(message)
        self.cluster, self.timed_out = cluster, timed_out

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:  # Celery pickles what a task raises.
        return type(self), (str(self), self.cluster, self.timed_out)


class Conflict(DeadheadError):
    """The object is no longer as we read it: read again and decide again."""


class OutdatedDecision(Conflict):
    """The evidence behind a decision has grown too old, or a person has objected since: decide again."""


class Permanent(DeadheadError):
    """Refused for good; the same request would be refused again."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Refused(Permanent):
    """A request is wrong in itself, so its command exits with status 2."""


class NotServed(Permanent):
    """The server does not know this kind of object, which says nothing about any one object."""


class Gone(DeadheadError):
    """The server says that this very object does not exist."""


class Expired(Transient):
    """A watch's version or a list's continue token is too old: list again."""


class ClaimLost(DeadheadError):
    """The job was cancelled or handed to another worker, so this one must stop."""


class OlderFormat(Transient):
    """Redis holds data that an earlier release wrote, and that is not migrated yet."""


class StaleVersion(InvalidInput):
    """What a person acted on has changed since they saw it. The message says how it stands now."""


class NewerFormat(DeadheadError):
    """Redis holds data that a later version wrote. It is left as it is."""


def retry_on_conflict(attempt: Callable[[bool], T]) -> T:
    """Repeats a read, decision and write that someone else's write has spoilt. `attempt` is told if it is a repeat."""
    for number in range(CONFLICT_ATTEMPTS - 1):
        with suppress(Conflict, Gone):
            return attempt(number > 0)
    try:
        return attempt(True)
    except Conflict as error:
        raise Transient(f"it keeps changing: {error}") from None
