"""The rights to find the last deploy. An `idle` rule counts from it, and it can outdate a request to delete early."""

from collections.abc import Iterator

from deadhead.features.contract import Permission, Purpose
from deadhead.features.expiry.idle.deploys import CONTROLLER_REVISION, OTHER_WORKLOADS, WITH_A_TEMPLATE, WITH_DEPLOYS
from deadhead.features.expiry.watches.deploys import kinds_that_show_deploys
from deadhead.kube.helm.releases import DRIVERS
from deadhead.kube.objects import Resource
from deadhead.schema.policy.rules import Rule

_SEARCHED = (*DRIVERS.values(), *WITH_A_TEMPLATE, *OTHER_WORKLOADS, CONTROLLER_REVISION)
"""The kinds that a `DeploySearch` lists."""


def to_see_deploys(rule: Rule, resource: Resource, namespaces: list[str | None]) -> Iterator[Permission]:
    """Yield what a rule needs to see the deploys of one of its kinds. `--no-dependents` leaves all of it in place."""
    has_deploys = str(resource) in map(str, WITH_DEPLOYS)
    if not (has_deploys and (rule.idle or rule.allow_early)):
        return
    for namespace in namespaces:
        for kind in _SEARCHED:
            yield Permission(kind, ("list",), namespace, section="rules", rule=rule.name, purpose=Purpose.EVIDENCE)
        if rule.idle:
            for kind in kinds_that_show_deploys(resource):
                yield Permission(kind, ("list", "watch"), namespace, section="rules", rule=rule.name)
