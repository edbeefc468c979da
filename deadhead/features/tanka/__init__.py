"""Tanka environments: their desired state, its difference from a cluster, and their orphans."""

from deadhead.features.contract import EVERY_KIND, Feature, Permission
from deadhead.features.tanka.request import prepare

FEATURE = Feature(
    "environments",
    permissions=lambda _: [Permission(EVERY_KIND, ("list",), optional=True)],
    causes=lambda _, event: [("environment.prune", event.cluster or "")] if event.params.get("prune") else [],
    prepare=prepare,
    left_to_grant="get, create, patch and delete on the kinds that your environments hold",
)
