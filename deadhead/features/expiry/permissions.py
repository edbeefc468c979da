"""The rights that TTLs and rules need on a cluster."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from deadhead.base.patterns import namespaces_to_list
from deadhead.features.contract import (
    EVERY_KIND,
    READ_VERBS,
    ClusterView,
    Permission,
    Purpose,
    evidence_permissions,
)
from deadhead.features.expiry import scopes
from deadhead.features.expiry.dangling.permissions import to_see_targets
from deadhead.features.expiry.idle.permissions import to_see_deploys
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.ttl.rules import BY_RULE
from deadhead.features.expiry.uninstall_permissions import to_run_hooks, to_uninstall
from deadhead.kube.helm.releases import DRIVERS, holds_releases
from deadhead.kube.objects import API_SERVICE, CRD, EVENT, NAMESPACE, Resource
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Rule


def permissions(view: ClusterView) -> list[Permission]:
    """Return what the policy's TTLs and rules need for each kind that they cover."""
    needs: list[Permission] = []
    for covered in scopes.coverage(view):
        # A release is under `ttl` only beside the kinds of its records. Its objects go as far as the rights for their
        # own kinds reach.
        if covered.ttl and not holds_releases(covered.resource):
            warns = bool(covered.ttl.delete_notification or covered.ttl.warn_for)
            deletion = Permission(covered.resource, (*READ_VERBS, "delete"), section="ttl", rule=BY_RULE)
            needs += _to_expire(view.policy, deletion, warns)
            needs += [Permission(user, ("list", "watch")) for user in covered.claim_users]
        elif covered.ttl and covered.ttl.hooks == "run":
            needs += to_run_hooks(view, None, section="ttl", rule_name=BY_RULE)
        for rule in covered.rules:
            needs += _for_rule(view.policy, rule, covered.resource)
            namespaces = _namespaces_for(rule, covered.resource)
            needs += to_see_deploys(rule, covered.resource, namespaces)
            needs += to_see_targets(rule, covered.resource)
            if holds_releases(covered.resource) or rule.uninstall:
                needs += to_uninstall(view, rule, namespaces)

    # The watcher follows these two kinds to learn when the cluster serves a new one.
    section = "ttl" if view.policy.ttl else "rules"
    for definitions in (CRD, API_SERVICE):
        needs.append(Permission(definitions, ("list", "watch"), optional=True, section=section))
    return list(dict.fromkeys(needs))  # Each once, in order.


def _namespaces_for(rule: Rule, resource: Resource) -> list[str | None]:
    """List the namespaces in which a rule gets its rights for one kind. None stands for all of them.

    A rule about Namespaces gets no Role in them, because that Role's keep mark would keep its Namespace.
    """
    return namespaces_to_list(rule.namespaces) if resource.namespaced and rule.namespaces else [None]


def _for_rule(policy: Policy, rule: Rule, resource: Resource) -> Iterator[Permission]:
    """Yield what one rule needs for one of its kinds."""
    namespaces = _namespaces_for(rule, resource)
    search = Permission(EVERY_KIND, ("list",), section="rules", rule=rule.name, purpose=Purpose.EVIDENCE)

    stored_as = DRIVERS.values() if holds_releases(resource) else [resource]
    for kind, namespace in product(stored_as, namespaces):
        deletion = Permission(kind, (*READ_VERBS, "delete"), namespace, section="rules", rule=rule.name)
        yield from _to_expire(policy, deletion, warns=rule.warn_for > 0)
        if rule.unused:
            # A use can begin and end between two searches, so the kinds that hold a pod spec are watched.
            for user in claims.USERS:
                yield replace(search, resource=user, verbs=("list", "watch"), namespace=namespace)

    if rule.reads_namespace:
        yield Permission(NAMESPACE, READ_VERBS, section="rules")
    if rule.unused:
        yield search
    if rule.empty:
        yield replace(search, verbs=("list", "watch"))


def _to_expire(policy: Policy, deletion: Permission, warns: bool) -> Iterator[Permission]:
    """Yield the right to delete, and those that come with it: to warn, to post Events and to read the evidence."""
    yield deletion
    if warns:
        yield replace(deletion, verbs=("patch",))
    yield replace(deletion, resource=EVENT, verbs=("create",), optional=not warns)
    yield from evidence_permissions(deletion)
    if deletion.takes_contents(policy):
        yield replace(deletion, resource=EVERY_KIND, verbs=("list",), purpose=Purpose.EVIDENCE)
