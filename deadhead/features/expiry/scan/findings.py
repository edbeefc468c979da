"""What a scan says about one object: the suspicions that its finders raise, and the result that people read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from deadhead.base.text import counted
from deadhead.kube.objects import Obj
from deadhead.kube.sizes import CPU, LOAD_BALANCERS, MEMORY, STORAGE
from deadhead.schema.results import Result
from deadhead.schema.savings import MONTHLY_COST

Finding = Literal["delete", "review"]

MAY_BE_WANTED = "it may be broken and still wanted"


def may_have_traffic(working_pods: int) -> str:
    """Word the doubt about an object whose pods work."""
    return f"it runs {counted(working_pods, 'pod')}, whose traffic a scan cannot see"


@dataclass(frozen=True)
class Suspicion:
    """One finder's view that an object is waste. If several suspect one object, their evidence adds up."""

    obj: Obj
    """The object, or its outline."""
    category: str
    """A short name for this sort of waste, such as `unmounted-claim`."""
    evidence: str
    """What speaks for the object being waste."""
    against: Sequence[str] = ()
    """What speaks against that."""
    since: float | None = None
    """Since when the object has been like this, if the cluster shows that."""
    is_safe: bool = False
    """A rule can delete the object with no person's approval."""


class ScanResult(Result, serialize_by_alias=True, validate_by_name=True):
    """One object in a scan. `outcome` says what the scan's own rules would do, and `finding` whether it is waste."""

    finding: Finding | None = None
    """`delete` if a rule can safely take the object, `review` if it is probably waste and needs a person."""
    category: str | None = None
    evidence_for: tuple[str, ...] = Field(default=(), alias="evidenceFor")
    evidence_against: tuple[str, ...] = Field(default=(), alias="evidenceAgainst")
    age: str | None = None
    """How long the object has been waste if the cluster shows that, and otherwise how long it has existed."""
    age_seconds: int | None = Field(default=None, alias="ageSeconds")
    amounts: dict[str, int | float] = Field(default={}, exclude=True)
    """What a finding holds, by the keys in `deadhead.kube.sizes`, with `monthlyCost` if there are prices."""

    def as_json(self) -> Obj:
        """Return the result as `-o json` prints it, with its amounts beside its other fields."""
        return self.model_dump(exclude={"freed"}) | self.amounts


def by_cost(amounts: dict[str, int | float]) -> tuple[float, ...]:
    """Return a key that sorts the most expensive first: by money, then by storage, load balancers and requests."""
    return tuple(-amounts.get(key, 0) for key in (MONTHLY_COST, STORAGE, LOAD_BALANCERS, CPU, MEMORY))
