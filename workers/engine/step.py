"""A step: a function of its context that reads, decides, writes through the guard, and says what comes next.

`endings` has the ways in which it can end. A step may run more than once, so it reads before it writes.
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

Data = TypeVar("Data", bound=StepData)


@dataclass(frozen=True)
class Step(Generic[Data]):
    """One step of a chain, with its retries. The decorator `step` makes it."""

    name: str
    data: type[Data]
    work: Callable[[Context[Data]], Next]
    attempts: int
    backoff: float
    growth: float
    observes: bool
    """It follows what was done. Any other step sends its job back to the start if the policy has changed."""
    skipped: Callable[[Context[Data]], object] = lambda _: False
    branches: "tuple[Step[Data], ...]" = ()

    def skip_if(self, condition: Callable[[Context[Data]], object]) -> Self:
        return replace(self, skipped=condition)

    def may_branch(self, *to: "Step[Data]") -> Self:
        return replace(self, branches=to)

    def delay(self, policy: Policy, failures: int) -> float | None:
        """How long to wait after that many failures. None when the attempts are used up."""
        override = policy.retries.get(self.name, Retry())
        if failures >= (override.attempts or self.attempts):
            return None
        first = override.backoff or self.backoff
        return min(first * self.growth ** min(failures - 1, 30), max(first, LONGEST_BACKOFF))


def step(
    name: str, data: type[Data], *, attempts: int = 8, backoff: str = "1s", growth: float = 2, observes: bool = False
) -> Callable[[Callable[[Context[Data]], Next]], Step[Data]]:
    """Declares a step, which becomes a Celery task of that name."""
    return lambda work: Step(name, data, work, attempts, parse_duration(backoff), growth, observes)


def ends_if_denied(work: Callable[[Context[Data]], Next]) -> Callable[[Context[Data]], Next]:
    """Let a step that has nothing to add end with the first write that the guard denies."""

    @wraps(work)
    def run(ctx: Context[Data]) -> Next:
        try:
            return work(ctx)
        except WriteDenied as denial:
            return ctx.denied(denial)

    return run
