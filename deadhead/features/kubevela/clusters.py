"""Reaches the clusters that a tracker names, and works on several of them in parallel."""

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
"""KubeVela's name for the cluster that it runs on."""
GATEWAY = Resource("cluster.core.oam.dev/v1alpha1", "ClusterGateway", "clustergateways", namespaced=False)
"""KubeVela's proxy to a managed cluster, which the hub serves."""
CLUSTERS_AT_ONCE = 16
"""How many of an application's clusters are read in parallel. Each of them makes several requests at once."""

T = TypeVar("T")


@dataclass(frozen=True)
class Clusters:
    """The clusters that one listing can read. A command or a step makes it, and hands it to `trees` or `resources`."""

    hub: Cluster
    fleet: Mapping[str, Cluster]
    """Deadhead's own clusters, by name."""
    checks: Sequence[HealthCheck] = ()
    """The policy's `applications.healthChecks`, which apply on every cluster."""

    @staticmethod
    def of(snapshot: Snapshot, hub: str) -> "Clusters":
        settings = snapshot.policy.applications
        return Clusters(snapshot.cluster(hub), snapshot.clusters, settings.health_checks if settings else ())

    def named(self, name: str) -> Cluster:
        """Return the client for a cluster that a tracker names.

        That is the hub, or the fleet's cluster of that name, or else a client that goes through the hub's gateway.
        """
        if name == HUB:
            return self.hub
        return self.fleet.get(name) or _behind_gateway(self.hub, name)


def map_by_cluster(rows: list[Obj], work: Callable[[str, list[Obj]], list[T]]) -> list[T]:
    """Call `work` once for each cluster, in parallel, and return one result for each row, in the order of the rows.

    `work` takes a cluster's name and its rows, and must return one result for each of those rows.
    """
    rows_by_cluster: dict[str, list[Obj]] = {}
    for row in rows:
        rows_by_cluster.setdefault(row["cluster"], []).append(row)
    with ThreadPoolExecutor(CLUSTERS_AT_ONCE) as pool:
        result_lists = pool.map(work, rows_by_cluster.keys(), rows_by_cluster.values())
        remaining = {name: iter(results) for name, results in zip(rows_by_cluster, result_lists, strict=True)}
    return [next(remaining[row["cluster"]]) for row in rows]


@lru_cache(maxsize=1024)
def _behind_gateway(hub: Cluster, name: str) -> Cluster:
    """Return a client through the gateway. It is cached, so a worker does not repeat discovery for each application."""
    return hub.proxied_cluster(name, f"{GATEWAY.path(None, name)}/proxy")
