"""A policy with its clusters. It never changes: a new policy or a new cluster is a new snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass

from deadhead.base.errors import InvalidInput
from deadhead.kube.cluster import Cluster
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy, load_policy


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    clusters: Mapping[str, Cluster]

    @staticmethod
    def of(policy: Policy) -> "Snapshot":
        clusters = {
            name: Cluster.connect(name, access.kubeconfig, access.context, access.requests_per_second)
            for name, access in policy.clusters.items()
        }
        return Snapshot(policy, clusters)

    def cluster(self, name: str) -> Cluster:
        if name not in self.clusters:
            raise InvalidInput(f"the policy has no cluster named {name} ({nearest(name, list(self.clusters))})")
        return self.clusters[name]

    def chosen(self, only: str | None) -> list[Cluster]:
        """What `--cluster` means, for every command: that one, or all."""
        return [self.cluster(only)] if only else list(self.clusters.values())


def load_snapshot() -> Snapshot:
    return Snapshot.of(load_policy())
