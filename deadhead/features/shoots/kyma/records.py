"""What is remembered of a deprovisioning, so that any worker can go on with it, even once the shoot has vanished.

These models are stored in Redis as JSON, so their field names and enum values must stay as they are.
"""

from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel

from deadhead.kube.objects import Obj


class KymaRoute(StrEnum):
    """The way in which Kyma is asked to delete a shoot. The `Router` tries the routes in this order."""

    BROKER = "broker"
    """Ask the Kyma broker to deprovision the shoot's service instances."""
    RUNTIME = "runtime"
    """Delete the shoot's Runtime, a custom resource. Kyma's infrastructure manager then deletes the shoot."""
    PROVISIONER = "provisioner"
    """Ask the Provisioner's GraphQL API to deprovision its own record of the shoot, which it calls a runtime."""


class Phase(StrEnum):
    """How far the deprovisioning of one target has come."""

    NEW = "new"
    """Kyma has not been asked yet, or its answer was lost."""
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@dataclass(frozen=True)
class OperationStatus:
    """What a service says about one operation. The clients return it, and the poll step copies it into the target."""

    phase: Phase
    message: str = ""


class KymaTarget(BaseModel):
    """One thing that Kyma is asked to remove: an instance, a Runtime resource or the Provisioner's runtime.

    A lookup makes it, and the chain's steps update it as the operation goes on.
    """

    id: str
    """The id of the instance, the name of the Runtime, or the Provisioner's runtime id."""
    runtime_id: str = ""
    """The runtime id of an instance."""
    plan_id: str = ""
    """The service plan of an instance, which the Kyma broker requires in a request to deprovision."""
    shoot_name: str = ""
    """The shoot that Kyma will delete together with the target, where that is known."""
    operation: str = ""
    """The id of the operation that Kyma has started. For a Runtime, it is the Runtime's UID."""
    phase: Phase = Phase.NEW
    words: str = ""
    """What the service has last said about the operation."""


_SERVICE_NAMES = {
    KymaRoute.BROKER: "the broker",
    KymaRoute.RUNTIME: "the infrastructure manager",
    KymaRoute.PROVISIONER: "the Provisioner",
}
_TARGET_NOUNS = {KymaRoute.BROKER: "instance", KymaRoute.RUNTIME: "Runtime", KymaRoute.PROVISIONER: "runtime"}


class Deprovisioning(BaseModel):
    """The deletion of one shoot through Kyma. The `Router` makes it, and the chain stores it by the shoot's UID."""

    route: KymaRoute
    shoot: Obj
    """The shoot's outline, which stands in for the shoot once that has vanished."""
    targets: list[KymaTarget]
    why: str = ""
    """The reason for the deletion, for the job's result."""
    since: float = 0
    """When Kyma was last asked, or 0 if it never was."""

    def targets_in(self, *phases: Phase) -> list[KymaTarget]:
        return [target for target in self.targets if target.phase in phases]

    @property
    def begun(self) -> bool:
        """Whether Kyma is known to have started an operation for any target."""
        return any(target.operation for target in self.targets)

    @property
    def finished(self) -> bool:
        """Whether every target is gone. A failed target leaves the deprovisioning unfinished."""
        return all(target.phase is Phase.SUCCEEDED for target in self.targets)

    def name_of(self, target: KymaTarget) -> str:
        """Name a target for people, as in `instance 4f2a`."""
        return f"{_TARGET_NOUNS[self.route]} {target.id}"

    def describe(self, *phases: Phase) -> str:
        """Say how the targets in these phases stand, with the service's own words."""
        return "; ".join(self._describe_target(target) for target in self.targets_in(*phases))

    def describe_unfinished(self) -> str:
        return self.describe(Phase.NEW, Phase.RUNNING, Phase.FAILED)

    def add_route_to(self, reason: str) -> str:
        """Append the route and the targets to the reason for a deletion."""
        names = ", ".join(self.name_of(target) for target in self.targets)
        return f"{reason}; through {_SERVICE_NAMES[self.route]} ({names})"

    def _describe_target(self, target: KymaTarget) -> str:
        state = f"operation {target.operation} {target.phase}" if target.operation else "not deprovisioned"
        description = f"{self.name_of(target)}: {state}"
        return f"{description}: {target.words}" if target.words else description
