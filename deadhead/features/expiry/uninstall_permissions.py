"""The rights to uninstall Helm releases, and to run their delete hooks.

A chart can have objects of any kind in any namespace, and no policy says which. A role must not have `delete` or
`create` on `*`, so each kind that the cluster serves is named, apart from those that the rule could never delete. These
rights are optional: without one, only the releases that have such an object stay.

An uninstall reads a release's objects by lists, so it needs `get` only on the kinds that hold Helm's records.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from deadhead.features.contract import EVERY_KIND, ClusterView, Permission, Purpose
from deadhead.kube.helm.releases import DRIVERS
from deadhead.kube.objects import EVENT, NAMESPACE, Resource, type_of
from deadhead.safety.protection import PROJECTS, needs_an_opt_in, stands_for_a_cluster
from deadhead.schema.policy.rules import Rule


def to_uninstall(view: ClusterView, rule: Rule, namespaces: list[str | None]) -> Iterator[Permission]:
    """Yield what a rule needs to uninstall releases, be they its own objects or those of its Namespaces."""
    kinds = _kinds_that_may_go(view, rule.name)
    anywhere = Permission(
        EVERY_KIND, ("delete",), optional=True, section="rules", rule=rule.name, purpose=Purpose.UNINSTALL
    )

    # The rights in the rule's own namespaces are all that remain of roles which are printed with `--namespaced`.
    for namespace in namespaces:
        for storage in DRIVERS.values():
            yield Permission(storage, ("get", "list"), namespace, section="rules", rule=rule.name)
            yield replace(anywhere, resource=storage, namespace=namespace)
        yield from (replace(anywhere, resource=kind, namespace=namespace) for kind in kinds if kind.namespaced)
        if rule.hooks == "run":
            yield from to_run_hooks(view, namespace, section="rules", rule_name=rule.name)

    yield from (replace(anywhere, resource=kind) for kind in kinds)
    elsewhere = replace(anywhere, blocked_deletions="uninstalls that reach beyond a release's namespace")
    yield replace(elsewhere, verbs=("list",), purpose=Purpose.DEPENDENTS)
    yield replace(elsewhere, resource=NAMESPACE, verbs=("get",), purpose=Purpose.EVIDENCE)


def to_run_hooks(view: ClusterView, namespace: str | None, *, section: str, rule_name: str) -> Iterator[Permission]:
    """Yield the rights to run the delete hooks of a namespace's releases. No hook runs outside that namespace."""
    for_hooks = partial(
        Permission, namespace=namespace, optional=True, section=section, rule=rule_name, purpose=Purpose.HOOKS
    )
    for storage in DRIVERS.values():  # A release's record notes which hooks have run.
        yield for_hooks(storage, ("patch",))
    for kind in _kinds_that_may_go(view, rule_name):
        if kind.namespaced:
            yield for_hooks(kind, ("create", "delete"))


def _kinds_that_may_go(view: ClusterView, rule_name: str) -> list[Resource]:
    """List the served kinds, without those that would keep a release and those in `protect.ignoreUnlistable`."""
    kinds = []
    for resource in view.discovery.deletable():
        outline = {"apiVersion": resource.api_version, "kind": resource.kind}
        is_never_deleted = stands_for_a_cluster(outline) or type_of(outline) in PROJECTS
        is_protected = is_never_deleted or needs_an_opt_in(view.policy, outline, rule_name)
        # When roles are printed, a kind in the group `*` stands in for one that a TTL names and no cluster has told.
        is_part_of_charts = resource.group != "*" and str(resource) != str(EVENT)
        if is_part_of_charts and not is_protected and not view.is_ignored(resource):
            kinds.append(resource)
    return kinds
