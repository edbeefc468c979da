"""A step: a function of its context that reads, decides, writes through the guard, and says what comes next.

It returns Continue, RequeueAfter or Done. Permanent and InvalidInput park its job; any other error is tried again,
with the step's own backoff. A Conflict runs it again at once, and a WriteDenied that it lets pass is its result.
A step may run more than once, so it reads before it writes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from deadhead.base.times import MINUTE, parse_duration
from deadhead.schema.fields import StepData
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import Retry
from deadhead.schema.results import Result

if TYPE_CHECKING:
    from workers.engine.context import Context

LONGEST_BACKOFF = 5 * MINUTE

Data = TypeVar("Data", bound=StepData)


@dataclass(frozen=True)
class Continue:
    """On to the next step that is not skipped, or along a declared branch. After the last, the job is finished."""

    to: "Step[Any] | None" = None


@dataclass(frozen=True)
class RequeueAfter:
    """This step again later, without holding a worker. By default the pause grows from 0.25 s to a minute."""

    seconds: float | None = None
    problem: str = ""
    """What a person should know about the wait."""


@dataclass(frozen=True)
class Done:
    """The end of this pass. At `until`, or on an event, the job starts again from its first step."""

    result: Result | None = None
    """If it is held or stuck, so is the job."""
    until: float | None = None


Next = Continue | RequeueAfter | Done


@dataclass(frozen=True)
class Step(Generic[Data]):
    name: str
    data: type[Data]
    work: "Callable[[Context[Data]], Next]"
    attempts: int
    backoff: float
    growth: float
    observes: bool
    """It follows what was done. Any other step sends its job back to the start if the policy has changed."""
    skipped: "Callable[[Context[Data]], object]" = lambda _: False
    branches: "tuple[Step[Data], ...]" = ()

    def skip_if(self, condition: "Callable[[Context[Data]], object]") -> Self:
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
) -> "Callable[[Callable[[Context[Data]], Next]], Step[Data]]":
    """Declares a step, which becomes a Celery task of that name."""
    return lambda work: Step(name, data, work, attempts, parse_duration(backoff), growth, observes)
