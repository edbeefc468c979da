"""The four results with which a step can end. Its only other ways to end are a transient and a permanent error.

A transient error runs the step again after its backoff, until its attempts are used up. A conflict is the transient
error that needs no backoff, so it runs the step again at once. A permanent error, or bad input, parks the job.

Times here go by `Context.now`.
"""

from dataclasses import dataclass
from typing import Protocol

from deadhead.schema.results import Result


class NamedStep(Protocol):
    """A step, to those that only point at it."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Continue:
    """Go on to the next step that is not skipped, or along a declared branch. After the last step, the job ends."""

    to: NamedStep | None = None


@dataclass(frozen=True)
class RequeueAfter:
    """Run this step again later, without holding a worker. By default the pause grows from 0.25 s to a minute."""

    seconds: float | None = None
    problem: str = ""
    """What a person should know about the wait."""


@dataclass(frozen=True)
class Held:
    """Stop with work left undone. The job starts again at `until`, on an event, or when a person lifts a hold.

    If the result says that its object is stuck, the job is shown as stuck too.
    """

    result: Result
    until: float | None = None


@dataclass(frozen=True)
class Done:
    """End the job with all its work done. With `until`, it sleeps and then starts again from its first step."""

    result: Result | None = None
    until: float | None = None


Next = Continue | RequeueAfter | Held | Done
Rest = Held | Done
"""The endings after which the job needs no worker."""
