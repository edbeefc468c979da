"""Collects what a policy needs on a cluster: for its features, for people's decisions, restores and `discover`.

`deadhead policy rbac` turns the result into roles, and `deadhead doctor` asks the cluster about it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from deadhead.base.patterns import namespaces_to_list
from deadhead.features import features_on
from deadhead.features.contract import EVERY_KIND, ClusterView, Permission, Purpose
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import EVENT, NAMESPACE, SECRET, SHOOT, Resource
from deadhead.kube.secrets import is_secret
from deadhead.kube.well_known import RESOURCES
from deadhead.safety.protection import stands_for_a_cluster
from deadhead.schema.policy import Policy

_DECIDED_BY_PEOPLE = ("shoots", "ttl", "rules")
"""The sections whose deletions a person can postpone or reject."""
_BACKED_UP = ("ttl", "rules")
"""The sections that need further rights to restore what they delete.

Prune and Snow save backups too, but they restore with the rights that they need to apply.
"""
_BUILT_IN_GROUPS = {
    *(known.group for known in RESOURCES),
    "flowcontrol.apiserver.k8s.io",
    "internal.apiserver.k8s.io",
    "storagemigration.k8s.io",
}
"""The API groups whose kinds no CRD defines. Other groups in k8s.io, such as the Gateway API's, come from CRDs."""


def permissions(view: ClusterView) -> list[Permission]:
    """Return all that the policy needs, except the lists that `protect.ignoreUnlistable` does without."""
    needs = []
    for feature in features_on(view.policy, view.cluster):
        for need in feature.permissions(view):
            needs.append(replace(need, section=need.section or feature.section))

    deletions = [need for need in needs if "delete" in need.verbs]
    for deletion in deletions:
        if deletion.section in _DECIDED_BY_PEOPLE:
            needs += _for_decisions(deletion)
        if deletion.section in _BACKED_UP:
            needs += _for_restore(view, deletion)
    needs += _for_sources(view.policy, view.cluster)

    distinct_needs = dict.fromkeys(needs)
    return [need for need in distinct_needs if not (need.can_be_ignored and _is_ignored(view, need.resource))]


def kind_by_kind(need: Permission, policy: Policy, discovery: Discovery) -> list[Permission]:
    """Spell a permission on every kind as one for each kind that the cluster serves now."""
    resources = discovery.stored()
    is_only_for_namespaced_kinds = need.namespace or need.resource != EVERY_KIND
    if is_only_for_namespaced_kinds:
        resources = [resource for resource in resources if resource.namespaced]
    if need.can_be_ignored:
        resources = [resource for resource in resources if not policy.protect.ignores_kind(resource)]

    needs = []
    for resource in resources:
        served_verbs = tuple(verb for verb in need.verbs if verb in resource.verbs)
        needs.append(replace(need, resource=resource, verbs=served_verbs))
    return needs


def _is_ignored(view: ClusterView, resource: Resource) -> bool:
    """Tell whether `protect.ignoreUnlistable` names the kind, under any spelling."""
    # Only discovery and the well-known kinds have short names, by which the policy may spell a kind.
    namesakes = [known for known in (*view.discovery.resources, *RESOURCES) if str(known) == str(resource)]
    return any(view.policy.protect.ignores_kind(spelling) for spelling in (resource, *namesakes))


def _for_decisions(deletion: Permission) -> Iterator[Permission]:
    """Yield the right to write a person's decision on an object, unless `deletion` has that right already."""
    if "patch" not in deletion.verbs:
        hint = "`postpone` and `reject` annotate the object"
        yield replace(deletion, verbs=("patch",), optional=True, advice_if_missing=hint)


def _for_restore(view: ClusterView, deletion: Permission) -> Iterator[Permission]:
    """Yield the rights to recreate what `deletion` deletes. `patch` hands the fields back to their field managers."""
    restore = replace(deletion, verbs=("create", "patch"), optional=True, purpose=Purpose.RESTORE)
    if _has_a_backup(deletion.resource):
        yield restore
    if not deletion.takes_contents(view.policy):
        return

    for resource in view.discovery.deletable():
        if _may_hold(deletion.resource, resource) and _has_a_backup(resource) and not _is_ignored(view, resource):
            # A restore first looks whether the name is taken.
            yield replace(restore, resource=resource, verbs=("get", "create", "patch"))


def _may_hold(holder: Resource, resource: Resource) -> bool:
    """Tell whether objects of `resource` can go with an object of `holder`, which is a Namespace or a CRD."""
    if str(holder) == str(NAMESPACE):
        return resource.namespaced
    return resource.group not in _BUILT_IN_GROUPS


def _has_a_backup(resource: Resource) -> bool:
    outline = {"apiVersion": resource.api_version, "kind": resource.kind}
    return not (is_secret(outline) or stands_for_a_cluster(outline) or str(resource) == str(EVENT))


def _for_sources(policy: Policy, hub: str) -> Iterator[Permission]:
    """Yield the rights that the entries of `discover` need on `hub`, the cluster where they find other clusters."""
    for name, source in policy.discover.items():
        if source.hub != hub:
            continue
        permission = partial(Permission, section=f"discover.{name}")
        if source.secrets:
            yield permission(SECRET, ("list",), source.secrets.namespace)
            yield permission(SECRET, ("watch",), source.secrets.namespace, optional=True)
        if source.gardener:
            # Gardener hands out a shoot's credentials through a subresource. A dry run needs only a viewer's.
            role = "viewer" if policy.why_dry_run(f"{name}.") else "admin"
            for namespace in namespaces_to_list(source.gardener.namespaces):
                yield permission(SHOOT, ("list",), namespace)
                yield permission(SHOOT, ("watch",), namespace, optional=True)
                yield permission(SHOOT, ("create",), namespace, subresource=f"{role}kubeconfig")
