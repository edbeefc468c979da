"""The table of actions. A new chain registers here; its steps module in `workers` is found by itself."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from deadhead.schema import Name, Namespace, Strict, Token
from deadhead.snow.params import SnowApplyParams, SnowDeleteParams
from deadhead.tanka.params import ApplyParams, PruneParams
from deadhead.ttl.params import ExpireParams

BATCH_SIZE = 200


class NoParams(Strict):
    pass


class RetireParams(Strict):
    now: bool = False
    """Retire the shoot before its age. Needs the event's `uid`, and `shoots.allowEarly` in the policy."""


class PodName(Strict):
    namespace: Namespace
    name: Name


class CollectParams(Strict):
    pods: Annotated[list[PodName], Field(min_length=1, max_length=BATCH_SIZE)] | None = None
    """Look at just these pods, in one job."""


class CareParams(Strict):
    health_only: bool = False
    """Check the seed's health once. Collect no pods, and do not come back after the period."""


class RestoreParams(Strict):
    backups: Annotated[list[Token], Field(min_length=1, max_length=10_000)]
    """The UIDs that the objects had."""


@dataclass(frozen=True)
class Action:
    section: str | None
    """The section of the policy that switches it on and names its clusters. None: any cluster."""
    kind: str = ""
    params: type[Strict] = NoParams
    namespaced: bool | None = True
    """Whether a name needs a namespace (True), takes none (False) or may have one (None)."""
    request: bool = False
    """A request carries a desired state: it is never merged with another, and runs in order of arrival."""
    undoable: bool = False
    """Its chain has a step that takes back half-done work when the job is cancelled or parked."""
    periodic: bool = False
    """It runs again after each period, whatever came of the last pass."""


ACTIONS = {
    "shoot.retire": Action("shoots", "Shoot", RetireParams, undoable=True),
    "seed.care": Action("seeds", "Seed", CareParams, namespaced=False, periodic=True),
    "pods.collect": Action("pods", "Pod", CollectParams),
    "application.tree": Action("applications", "Application"),
    "environment.apply": Action("environments", "Environment", ApplyParams, namespaced=False, request=True),
    "environment.prune": Action("environments", "Environment", PruneParams, namespaced=False, request=True),
    "snow.apply": Action("snow", "Cluster", SnowApplyParams, request=True),
    "snow.delete": Action("snow", "Cluster", SnowDeleteParams, request=True),
    "object.expire": Action("ttl", params=ExpireParams, namespaced=None),
    "object.restore": Action(None, "Backup", RestoreParams, namespaced=False, request=True),
}
