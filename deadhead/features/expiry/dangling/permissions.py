"""The rights to look up and to watch the targets of a `dangling` rule's objects."""

from collections.abc import Iterator
from dataclasses import replace

from deadhead.features.contract import EVERY_NAMESPACED_KIND, Permission, Purpose
from deadhead.features.expiry.dangling.references import AUTOSCALERS, SELECTING_PODS, TARGET_KINDS, WORKLOADS
from deadhead.features.expiry.watches.targets import namespaces_with_targets
from deadhead.kube.objects import Resource
from deadhead.schema.policy.rules import Rule


def to_see_targets(rule: Rule, resource: Resource) -> Iterator[Permission]:
    """Yield what a rule needs to see the targets of one of its kinds. `--no-dependents` leaves all of it in place."""
    if not rule.dangling:
        return
    for kind in TARGET_KINDS.get(str(resource), ()):
        for namespace in namespaces_with_targets(kind, [rule]):
            yield Permission(kind, ("list", "watch"), namespace, section="rules", rule=rule.name)

    # A custom kind can hold a pod template, or be what an autoscaler scales.
    for namespace in namespaces_with_targets(resource, [rule]):
        search = Permission(EVERY_NAMESPACED_KIND, ("list",), namespace, section="rules", rule=rule.name)
        if str(resource) in SELECTING_PODS:
            yield from (replace(search, resource=kind) for kind in WORKLOADS)
            yield replace(search, purpose=Purpose.EVIDENCE)
        elif str(resource) == AUTOSCALERS:
            yield replace(search, verbs=("list", "watch"), purpose=Purpose.EVIDENCE)
