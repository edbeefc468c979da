"""How the clusters that a tracker names are reached."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.schema.policy.applications import HealthCheck

HUB = "local"
GATEWAY = Resource("cluster.core.oam.dev/v1alpha1", "ClusterGateway", "clustergateways", namespaced=False)
CLUSTERS_AT_ONCE = 16

T = TypeVar("T")


@dataclass(frozen=True)
class Clusters:
    hub: Cluster
    fleet: Mapping[str, Cluster]
    checks: Sequence[HealthCheck] = ()

    @staticmethod
    def of(snapshot: Snapshot, hub: str) -> "Clusters":
        settings = snapshot.policy.applications
        return Clusters(snapshot.cluster(hub), snapshot.clusters, settings.health_checks if settings else ())

    def named(self, name: str) -> Cluster:
        """The hub, else the policy's cluster of that name, else the way through the hub's cluster gateway."""
        if name == HUB:
            return self.hub
        return self.fleet.get(name) or _behind_gateway(self.hub, name)


def by_cluster(rows: list[Obj], work: Callable[[str, list[Obj]], list[T]]) -> list[T]:
    """One answer for each row, in order. `work` gets a cluster's name and rows, and clusters run side by side."""
    shares: dict[str, list[Obj]] = {}
    for row in rows:
        shares.setdefault(row["cluster"], []).append(row)
    with ThreadPoolExecutor(CLUSTERS_AT_ONCE) as pool:
        answers = dict(zip(shares, map(iter, pool.map(work, shares, shares.values())), strict=True))
    return [next(answers[row["cluster"]]) for row in rows]


@lru_cache(maxsize=1024)  # So that a worker does not repeat discovery for each application.
def _behind_gateway(hub: Cluster, name: str) -> Cluster:
    return hub.behind(name, f"{GATEWAY.path(None, name)}/proxy")
