"""Declares steps. A step is a function of a `Context` that reads, decides, writes through the guard, and returns.

`endings` has the values that a step can return. A step may run more than once, so it reads before it writes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Generic, Self, TypeVar

from deadhead.base.times import MINUTE, parse_duration
from deadhead.schema.fields import StepData
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import Retry
from workers.engine.context import Context
from workers.engine.endings import Next
from workers.guard import WriteDenied

LONGEST_BACKOFF = 5 * MINUTE
"""A backoff grows to at most this many seconds, unless the first backoff is already longer."""
_LARGEST_EXPONENT = 30
"""This keeps the backoff's power from overflowing when a policy allows very many attempts."""

Data = TypeVar("Data", bound=StepData)


@dataclass(frozen=True)
class Step(Generic[Data]):
    """One step of a chain, with its retries. The decorator `step` makes it, and the engine runs it as a Celery task."""

    name: str
    """The name of the Celery task, such as `pods.find`. Jobs store it, and the policy's `retries` refer to it."""
    data: type[Data]
    """The model of `ctx.data`, which one step leaves for the next. All steps of a chain share it."""
    work: Callable[[Context[Data]], Next]
    """The decorated function."""
    attempts: int
    """How often the step is tried before transient errors park its job."""
    backoff: float
    """The seconds between the first attempt and the second."""
    growth: float
    """The factor by which each further backoff is longer."""
    only_observes: bool
    """True if the step only follows a deletion that has been made, and so goes on under a new policy.

    Any other step sends its job back to the first step if the policy has changed since the step before.
    """
    is_skipped: Callable[[Context[Data]], object] = lambda _: False
    """Tells, at the end of an earlier step, whether the chain passes over this step."""
    branches: "tuple[Step[Data], ...]" = ()
    """The later steps to which this step may jump by returning `Continue(step)`."""

    def skip_if(self, condition: Callable[[Context[Data]], object]) -> Self:
        """Return a copy of the step that a chain passes over when the condition holds. That saves a Celery task."""
        return replace(self, is_skipped=condition)

    def may_branch(self, *to: "Step[Data]") -> Self:
        """Return a copy of the step that may jump ahead to any of the given steps."""
        return replace(self, branches=to)

    def retry_delay(self, policy: Policy, failures: int) -> float | None:
        """Return the seconds to wait after that many failures, or None if the attempts are used up."""
        override = policy.retries.get(self.name, Retry())
        attempts = override.attempts or self.attempts
        if failures >= attempts:
            return None
        first_backoff = override.backoff or self.backoff
        backoff = first_backoff * self.growth ** min(failures - 1, _LARGEST_EXPONENT)
        return min(backoff, max(first_backoff, LONGEST_BACKOFF))


def step(
    name: str,
    data: type[Data],
    *,
    attempts: int = 8,
    backoff: str = "1s",
    growth: float = 2,
    only_observes: bool = False,
) -> Callable[[Callable[[Context[Data]], Next]], Step[Data]]:
    """Declare the decorated function as a step, which becomes a Celery task. `Step` explains the arguments."""

    def declare(work: Callable[[Context[Data]], Next]) -> Step[Data]:
        return Step(name, data, work, attempts, parse_duration(backoff), growth, only_observes)

    return declare


def ends_if_denied(work: Callable[[Context[Data]], Next]) -> Callable[[Context[Data]], Next]:
    """End the decorated step at the first write that the guard denies. Use it where the step has nothing to add."""

    @wraps(work)
    def run(ctx: Context[Data]) -> Next:
        try:
            return work(ctx)
        except WriteDenied as denial:
            return ctx.end_as_denied(denial)

    return run
