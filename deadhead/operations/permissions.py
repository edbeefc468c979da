"""What a policy needs on a cluster: for its features, for `owners` and for `discover`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from deadhead.base.patterns import places
from deadhead.features import features_on
from deadhead.features.contract import Permission, View
from deadhead.kube.objects import NAMESPACE, SECRET, SHOOT
from deadhead.schema.policy import Policy

_POSTPONABLE = "shoots", "ttl", "rules"


def permissions(view: View) -> list[Permission]:
    features = features_on(view.policy, view.cluster)
    found = [replace(each, section=each.section or one.section) for one in features for each in one.permissions(view)]
    return [*found, *_for_owners(view.policy, found), *_for_sources(view.policy, view.cluster)]


def _for_sources(policy: Policy, hub: str) -> Iterator[Permission]:
    for name, source in policy.discover.items():
        needs = partial(Permission, section=f"discover.{name}")
        if source.hub == hub and source.secrets:
            yield needs(SECRET, ("list",), source.secrets.namespace)
            yield needs(SECRET, ("watch",), source.secrets.namespace, optional=True)
        for place in places(source.gardener.namespaces) if source.hub == hub and source.gardener else ():
            role = "viewer" if policy.why_dry_run(f"{name}.") else "admin"
            yield needs(SHOOT, ("list",), place)
            yield needs(SHOOT, ("watch",), place, optional=True)
            yield needs(SHOOT, ("create",), place, f"{role}kubeconfig")


def _for_owners(policy: Policy, others: list[Permission]) -> Iterator[Permission]:
    deleting = [each for each in others if "delete" in each.verbs and each.section in _POSTPONABLE]
    for each in deleting if policy.owners else ():
        if "patch" not in each.verbs:
            yield replace(each, verbs=("patch",), optional=True, otherwise="`postpone` annotates the object")
    if deleting and policy.owners and policy.owners.sources:
        why = "without it, an object has an owner only by its own labels and annotations"
        warns = policy.notify and policy.notify.warns
        yield Permission(NAMESPACE, ("get",), optional=not warns, section=deleting[0].section, otherwise=why)
