"""Tanka environments: their desired state, its difference from a cluster, and their orphans."""

from deadhead.features.contract import EVERY_KIND, EVERY_NAMESPACED_KIND, Feature, Permission, evidence_for
from deadhead.features.tanka.request import prepare

# Only a request tells which kinds and namespaces an environment has. So the search for orphans and the evidence are
# asked for everywhere, and an account that has them in fewer namespaces still works there.
_PERMISSIONS = (
    Permission(EVERY_KIND, ("list",), optional=True),
    *evidence_for(Permission(EVERY_NAMESPACED_KIND, ("delete",), optional=True)),
)

FEATURE = Feature(
    "environments",
    permissions=lambda _: _PERMISSIONS,
    causes=lambda _, event: [("environment.prune", event.cluster or "")] if event.params.get("prune") else [],
    prepare=prepare,
    left_to_grant="get, create, patch and delete on the kinds that your environments hold",
)
