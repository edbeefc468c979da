"""What is remembered of a deprovisioning, so that any worker can go on with it, even once the shoot has vanished."""

from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel

from deadhead.kube.objects import Obj


class Route(StrEnum):
    BROKER = "broker"
    RUNTIME = "runtime"
    PROVISIONER = "provisioner"


class Phase(StrEnum):
    NEW = "new"
    """Not asked for, or asked for with no answer."""
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@dataclass(frozen=True)
class Progress:
    phase: Phase
    words: str = ""


class Target(BaseModel):
    """One thing that Kyma is asked to remove: an instance, a Runtime resource or the Provisioner's runtime."""

    id: str
    runtime_id: str = ""
    plan_id: str = ""
    shoot_name: str = ""
    """The shoot that Kyma will delete with it, where that is known."""
    operation: str = ""
    phase: Phase = Phase.NEW
    words: str = ""


_WORDING = {
    Route.BROKER: ("the broker", "instance"),
    Route.RUNTIME: ("the infrastructure manager", "Runtime"),
    Route.PROVISIONER: ("the Provisioner", "runtime"),
}


class Deprovisioning(BaseModel):
    route: Route
    shoot: Obj
    """Its outline."""
    targets: list[Target]
    why: str = ""
    since: float = 0
    """When Kyma was last asked."""

    def having(self, *phases: Phase) -> list[Target]:
        return [target for target in self.targets if target.phase in phases]

    @property
    def begun(self) -> bool:
        return any(target.operation for target in self.targets)

    @property
    def finished(self) -> bool:
        return all(target.phase is Phase.SUCCEEDED for target in self.targets)

    def name(self, target: Target) -> str:
        return f"{_WORDING[self.route][1]} {target.id}"

    def describe(self, *phases: Phase) -> str:
        """How the targets in these phases stand, in the service's own words."""
        return "; ".join(
            f"{self.name(each)}: "
            + (f"operation {each.operation} {each.phase}" if each.operation else "not deprovisioned")
            + (each.words and f": {each.words}")
            for each in self.having(*phases)
        )

    def explain(self, reason: str) -> str:
        return f"{reason}; through {_WORDING[self.route][0]} ({', '.join(map(self.name, self.targets))})"
