"""The registry of actions: what an event may ask for, and what the engine and the guard must know of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from deadhead.schema.fields import Strict, Token
from deadhead.schema.policy.environments import ApplyParams, PruneParams
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.policy.owners import ExplainParams, PostponeParams
from deadhead.schema.policy.pods import CollectParams
from deadhead.schema.policy.seeds import CareParams
from deadhead.schema.policy.shoots import RetireParams
from deadhead.schema.policy.snow import SnowApplyParams, SnowDeleteParams
from deadhead.schema.results import Topic


class NoParams(Strict):
    pass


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
    backs_up: bool = True
    """What it deletes is saved first, and can be restored."""
    by_time: bool = False
    """Its objects have a time at which they go, which the list of upcoming deletions shows."""
    right: str = ""
    """Over HTTP it takes this right in a token's `can`, and no `actions` cover it. It is about one named object."""
    api_version: str = ""
    event_reasons: Mapping[Topic, str] = field(default_factory=dict)
    """Notices on these topics are also posted as Kubernetes Events, on the object of that `api_version` and `kind`."""


_RETIREMENT: Mapping[Topic, str] = {
    "warned": "RetirementScheduled",
    "hibernated": "RetirementHibernation",
    "deleted": "Retired",
    "stuck": "RetirementStuck",
    "failed": "RetirementFailed",
    "breaker-tripped": "RetirementHeld",
}


ACTIONS = {
    "shoot.retire": Action(
        "shoots",
        "Shoot",
        RetireParams,
        undoable=True,
        by_time=True,
        backs_up=False,
        api_version="core.gardener.cloud/v1beta1",
        event_reasons=_RETIREMENT,
    ),
    "seed.care": Action("seeds", "Seed", CareParams, namespaced=False, periodic=True),
    "pods.collect": Action("pods", "Pod", CollectParams, backs_up=False),
    "application.tree": Action("applications", "Application"),
    "environment.apply": Action("environments", "Environment", ApplyParams, namespaced=False, request=True),
    "environment.prune": Action("environments", "Environment", PruneParams, namespaced=False, request=True),
    "snow.apply": Action("snow", "Cluster", SnowApplyParams, request=True),
    "snow.delete": Action("snow", "Cluster", SnowDeleteParams, request=True),
    "object.expire": Action("ttl", params=ExpireParams, namespaced=None, by_time=True),
    "object.restore": Action(None, "Backup", RestoreParams, namespaced=False, request=True),
    "object.postpone": Action(None, params=PostponeParams, namespaced=None, right="postpone"),
    "object.explain": Action(None, params=ExplainParams, namespaced=None, right="read"),
    "rejection.write": Action(None, params=ExplainParams, namespaced=None, right="approve"),
}
