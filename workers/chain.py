"""The vocabulary of a chain. A step takes a Run, and says what comes next or raises."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import workers
from deadhead.ledger.job import UNDO, Job, State
from deadhead.policy import Policy, Retry
from deadhead.times import MINUTE, parse_duration
from workers.run import Run

LONGEST_BACKOFF = 5 * MINUTE
STUCK_RECHECK = 10 * MINUTE


@dataclass(frozen=True)
class Proceed:
    """On to the next step, or ahead to `to`. After the last step, the job is finished."""

    to: "Step | None" = None


@dataclass(frozen=True)
class Poll:
    """This step again later, without holding a worker. By default the pause grows from 0.25 s to a minute."""

    after: float | None = None


@dataclass(frozen=True)
class Rest:
    """The end of this pass. At `until`, or on an event, the job starts again from its first step."""

    state: State = State.FINISHED
    until: float | None = None


Next = Proceed | Poll | Rest


@dataclass(frozen=True)
class Step:
    name: str
    work: Callable[[Run], Next]
    attempts: int
    backoff: float
    growth: float

    def delay(self, policy: Policy, failures: int) -> float | None:
        """How long to wait after that many failures. None when the attempts are used up."""
        override = policy.retries.get(self.name, Retry())
        if failures >= (override.attempts or self.attempts):
            return None
        first = override.backoff or self.backoff
        return min(first * self.growth ** min(failures - 1, 30), max(first, LONGEST_BACKOFF))


STEPS: dict[str, Step] = {}


def step(name: str, *, attempts: int, backoff: str, growth: float = 2) -> Callable[[Callable[[Run], Next]], Step]:
    """Declares a step, which becomes a Celery task of that name. It may run more than once."""

    def declare(work: Callable[[Run], Next]) -> Step:
        STEPS[name] = Step(name, work, attempts, parse_duration(backoff), growth)
        return STEPS[name]

    return declare


class Chain:
    def __init__(self, action: str, *steps: Step, undo: Step | None = None) -> None:
        """`undo` runs before a half-done job is parked or cancelled."""
        self.steps, self.undo = steps, undo
        _CHAINS[action] = self


_CHAINS: dict[str, Chain] = {}


@cache
def chains() -> dict[str, Chain]:
    for module in pkgutil.iter_modules(workers.__path__):
        if module.name not in ("__main__", "celery"):
            importlib.import_module(f"workers.{module.name}")
    return _CHAINS


def remaining_steps(job: Job) -> tuple[Step, ...]:
    """From the job's present step to the end. Raises KeyError for a step that this version lacks."""
    chain = chains()[job.event.action]
    if job.step == UNDO and chain.undo:
        return (chain.undo,)
    present = STEPS[job.step] if job.step else chain.steps[0]
    return chain.steps[chain.steps.index(present) :] if present in chain.steps else (present,)
