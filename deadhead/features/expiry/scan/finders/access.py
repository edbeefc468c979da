"""Finds Roles and ClusterRoles that give no one any right."""

from collections.abc import Iterator

from deadhead.features.expiry.dangling.references import is_built_in_or_owned
from deadhead.features.expiry.scan.findings import Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.kube.objects import CLUSTER_ROLE, RBAC_GROUP, ROLE, Obj, dig, labels
from deadhead.kube.selectors import Selector
from deadhead.safety.managers import manager_of

_PROVIDERS_LABEL = "addonmanager.kubernetes.io/mode"
_PROVIDERS_PREFIXES = ("system:", "eks:", "gce:")


def unbound_roles(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the roles that no binding names, and that are not aggregated into another."""
    bound = set()
    for kind in ("RoleBinding", "ClusterRoleBinding"):
        for binding in inventory.objects(inventory.kinds.get((RBAC_GROUP, kind))):
            reference = binding["roleRef"]
            namespace = binding["metadata"].get("namespace") if reference["kind"] == ROLE.kind else None
            bound.add((namespace, reference["name"]))

    cluster_roles = list(inventory.objects(CLUSTER_ROLE))
    aggregations = [
        Selector.from_spec(selector)
        for role in cluster_roles
        for selector in dig(role, "aggregationRule", "clusterRoleSelectors") or ()
    ]
    unaggregated = [role for role in cluster_roles if not any(each.matches(labels(role)) for each in aggregations)]

    for role in (*inventory.objects(ROLE, metadata_only=True), *unaggregated):
        metadata = role["metadata"]
        if (metadata.get("namespace"), metadata["name"]) not in bound and not _comes_with_something_else(role):
            against = ["people or a controller may bind it when it is needed"]
            yield Suspicion(role, "unbound-role", "no binding names it", against)


def _comes_with_something_else(role: Obj) -> bool:
    """Tell whether the role is a part of the platform or of an installation, which offer roles for people to bind."""
    is_the_providers = _PROVIDERS_LABEL in labels(role) or role["metadata"]["name"].startswith(_PROVIDERS_PREFIXES)
    manager = manager_of(role)
    return is_built_in_or_owned(role) or is_the_providers or bool(manager and manager.certain)
