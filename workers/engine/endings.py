"""The four values that a step can return: `Continue`, `RequeueAfter`, `Held` and `Done`.

A step can also end by raising an error. After a transient error it runs again when its backoff has passed, until its
attempts are used up. A conflict is a transient error that needs no backoff, so the step runs again at once. A permanent
error, or invalid input, parks the job.

All times here go by `Context.now`.
"""

from dataclasses import dataclass
from typing import Protocol

from deadhead.schema.results import Result


class NamedStep(Protocol):
    """Stands for a `Step` in the modules that `step` itself imports, which need only the step's name."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Continue:
    """Go on to the next step that is not skipped. After the last step, the job ends."""

    to: NamedStep | None = None
    """A later step to jump to instead. The present step must have declared it with `may_branch`."""


@dataclass(frozen=True)
class RequeueAfter:
    """Run this step again later, without holding a worker meanwhile."""

    seconds: float | None = None
    """How long to wait. By default the wait grows from 0.25 s to a minute as the step repeats."""
    problem: str = ""
    """What a person should know about the wait. It is shown with the job."""


@dataclass(frozen=True)
class Held:
    """Stop with work left undone. The job starts again at `until`, on an event, or when a person lifts a hold."""

    result: Result
    """Why the work is left undone. If the result says that its object is stuck, the job is shown as stuck too."""
    until: float | None = None


@dataclass(frozen=True)
class Done:
    """End the job with all its work done."""

    result: Result | None = None
    """A last result, which is reported together with those in `ctx.findings`."""
    until: float | None = None
    """If this is set, the job sleeps until then, and starts again from its first step."""


Next = Continue | RequeueAfter | Held | Done
"""What a step returns."""
Rest = Held | Done
"""The endings after which the job needs no worker."""
