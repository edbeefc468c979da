"""The errors that Deadhead raises on purpose.

A failure is classified once, by the code that meets it, so that no caller has to guess whether to retry. A step that
raises `Transient` is retried after a backoff, one that raises `Conflict` runs again at once, and one that raises
`Permanent` has its job parked. A command prints the message of any `DeadheadError`, without a traceback.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

CONFLICT_ATTEMPTS = 10
"""How many times `retry_on_conflict` tries in all. The limit ends a race with a controller that never stops writing."""

T = TypeVar("T")


class DeadheadError(Exception):
    """A failure whose message is meant for a person. Any other exception is a bug."""

    status = 0
    """The HTTP status of the reply that caused the error, or 0 if there was none."""


class InvalidInput(DeadheadError, ValueError):
    """A policy, event, file or flag is wrong. Commands exit with status 2.

    This is also a ValueError, so that pydantic reports it as a validation error.
    """


class NotFound(InvalidInput):
    """The caller has named something that does not exist, or that the caller may not see."""


class StaleVersion(InvalidInput):
    """A person has acted on an object record that has changed since they saw it. The message gives its new state."""


class Transient(DeadheadError):
    """A failure that is worth a retry. A write that fails in this way may or may not have happened."""

    def __init__(self, message: str, retry_after: float = 0, status: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds to wait before the retry, or 0 to leave that to the caller."""
        self.status = status


class NoAnswer(Transient):
    """A cluster could not be reached, or its reply was incomplete."""

    def __init__(self, message: str, cluster: str, timed_out: bool) -> None:
        super().__init__(message)
        self.cluster = cluster
        self.timed_out = timed_out

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Tell pickle about the constructor's other arguments, since Celery pickles what a task raises."""
        return type(self), (str(self), self.cluster, self.timed_out)


class Expired(Transient):
    """A watch's resourceVersion or a list's continue token is too old (HTTP 410). The caller must list again."""


class OlderFormat(Transient):
    """Redis holds data that an earlier release wrote, and that is not migrated yet."""


class NewerFormat(DeadheadError):
    """Redis holds data that a later release wrote. This process leaves the data as it is."""


class Conflict(DeadheadError):
    """An object has changed since it was read. The caller must read it again and decide again."""


class OutdatedDecision(Conflict):
    """The evidence behind a decision has grown too old, or a person has objected since. The caller decides again."""


class Permanent(DeadheadError):
    """A failure that a retry would only repeat."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class InvalidRequest(Permanent):
    """A worker has found that a request is wrong in itself, so the command that sent it exits with status 2."""


class NotServed(Permanent):
    """The server does not serve a resource. Unlike `Gone`, this does not prove that any one object is absent."""


class Gone(DeadheadError):
    """The server has said, by name, that an object does not exist. This is a 404, and a 410 is `Expired`."""


class LeaseLost(DeadheadError):
    """A job's lease token is no longer valid: the job was cancelled or given to another worker. The step must stop."""


def retry_on_conflict(attempt: Callable[[bool], T]) -> T:
    """Call `attempt`, which reads, decides and writes, until no other writer gets in between its read and its write.

    The attempt is repeated after Conflict or Gone. From the second call on it is passed True, so that it knows to read
    the object again. If the last attempt also meets a conflict, raise Transient.
    """
    for number in range(CONFLICT_ATTEMPTS - 1):
        is_retry = number > 0
        with suppress(Conflict, Gone):
            return attempt(is_retry)
    try:
        return attempt(True)  # The last attempt is always a retry.
    except Conflict as error:
        raise Transient(f"it keeps changing: {error}") from None
