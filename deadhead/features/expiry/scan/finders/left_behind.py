"""Finds what still bears the marks of a Helm release, an Argo CD Application or a Flux object that is gone."""

from collections.abc import Iterator
from functools import cache, partial

from deadhead.base.errors import DeadheadError
from deadhead.features.expiry.scan.findings import Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.kube.helm.releases import DRIVERS
from deadhead.kube.objects import type_of
from deadhead.safety.managers import Manager, ManagingSystem, installed_release_of, manager_of

LEFT_BEHIND = "left-behind"

_KINDS_OF_MANAGERS = {
    "Application": ("argoproj.io", "Application"),
    "Kustomization": ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    "HelmRelease": ("helm.toolkit.fluxcd.io", "HelmRelease"),
}
_DOUBTS = {
    ManagingSystem.HELM: "Helm may have been told to leave it, or another tool may have taken it over",
    ManagingSystem.ARGO_CD: "an Argo CD on another cluster may manage it",
    ManagingSystem.FLUX: "a Flux on another cluster may manage it",
}


def left_by_their_managers(inventory: Inventory) -> Iterator[Suspicion]:
    is_gone = cache(partial(_is_gone, inventory))
    for obj in inventory.outlines():
        # What a controller makes bears copies of its owning object's marks, and Endpoints bear their Service's.
        if obj["metadata"].get("ownerReferences") or type_of(obj) == ("", "Endpoints"):
            continue
        manager = manager_of(obj)
        if manager and manager.certain and is_gone(manager):
            yield Suspicion(obj, LEFT_BEHIND, f"it was made by {manager}, which is gone", [_DOUBTS[manager.system]])


def _is_gone(inventory: Inventory, manager: Manager) -> bool:
    """Tell whether the cluster shows that a manager is gone. One without Argo CD or Flux may be managed from a hub."""
    cluster = inventory.cluster
    try:
        if manager.system is ManagingSystem.HELM:
            records = (
                record
                for kind in DRIVERS.values()
                for record in cluster.list(kind, manager.namespace or "default", metadata_only=True)
            )
            return not any(installed_release_of(record) == manager.name for record in records)

        kind = inventory.kinds.get(_KINDS_OF_MANAGERS[manager.kind])
        if not kind:
            return False
        # Argo CD writes `NAMESPACE_NAME` for an Application outside its own namespace.
        name = manager.name.rpartition("_")[2]
        candidates = cluster.list(kind, manager.namespace or None, metadata_only=True)
        return not any(candidate["metadata"]["name"] == name for candidate in candidates)
    except DeadheadError:
        return False
