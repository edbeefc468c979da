"""A policy with its clusters. It never changes: a new policy or a new cluster is a new snapshot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from deadhead.base.errors import InvalidInput
from deadhead.base.reloading import Reloader
from deadhead.kube.cluster import Cluster
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.general import ClusterAccess


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    clusters: Mapping[str, Cluster]

    @staticmethod
    def of(policy: Policy, before: "Snapshot | None" = None) -> "Snapshot":
        """A cluster that is reached as `before` keeps its connections."""

        def cluster(name: str, access: ClusterAccess) -> Cluster:
            if before and (before.policy.clusters.get(name), before.policy.reload) == (access, policy.reload):
                return before.clusters[name]
            return Cluster.connect(name, access.kubeconfig, access.context, access.requests_per_second, policy.reload)

        return Snapshot(policy, {name: cluster(name, access) for name, access in policy.clusters.items()})

    def cluster(self, name: str) -> Cluster:
        if name not in self.clusters:
            raise InvalidInput(f"the policy has no cluster named {name} ({nearest(name, list(self.clusters))})")
        return self.clusters[name]

    def chosen(self, only: str | None) -> list[Cluster]:
        """What `--cluster` means, for every command: that one, or all."""
        return [self.cluster(only)] if only else list(self.clusters.values())


def load_snapshot() -> Snapshot:
    return Snapshot.of(load_policy())


def follow_policy(check: Callable[[Policy], None] = lambda _: None) -> Reloader[Snapshot]:
    """For a process that keeps running. `check` may refuse a policy."""

    def load(before: Snapshot | None) -> Snapshot:
        check(policy := load_policy(before.policy.files[0] if before else None))
        return Snapshot.of(policy, before)

    return Reloader(load, lambda snapshot: snapshot.policy.files if snapshot.policy.reload else [])
