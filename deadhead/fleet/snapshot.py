"""A policy with its clusters. It never changes: a new policy or a new cluster is a new snapshot."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.patterns import is_pattern, matches
from deadhead.base.reloading import Reloader
from deadhead.fleet.sources import Member
from deadhead.kube.cluster import Cluster
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.general import ClusterAccess


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    clusters: Mapping[str, Cluster]
    """Those in service: the policy's own, and the members that are ready."""
    members: Mapping[str, Member] = field(default_factory=dict)
    """The discovered ones, in any state."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why a source cannot be listed, by its name."""
    listed: frozenset[str] = frozenset()
    """The sources whose members are known, if only from an earlier list."""

    @staticmethod
    def of(policy: Policy, before: "Snapshot | None" = None) -> "Snapshot":
        """Without the discovered clusters. One that is reached as `before` keeps its connections."""

        def cluster(name: str, access: ClusterAccess) -> Cluster:
            if before and (before.policy.named_clusters.get(name), before.policy.reload) == (access, policy.reload):
                return before.clusters[name]
            return Cluster.connect(name, access.kubeconfig, access.context, access.requests_per_second, policy.reload)

        return Snapshot(policy, {name: cluster(name, access) for name, access in policy.named_clusters.items()})

    def cluster(self, name: str) -> Cluster:
        if name in self.clusters:
            return self.clusters[name]
        if trouble := self.members.get(name) or self.problems.get(self.policy.source_of(name) or ""):
            raise Transient(str(trouble))
        raise InvalidInput(f"the policy has no cluster named {name} ({nearest(name, [*self.clusters][:50])})")

    def chosen(self, only: str | None) -> list[Cluster]:
        """What `--cluster` means, for every command: that one, those that match, or all."""
        if only and is_pattern(only) and self.policy.may_have(only):
            return [each for name, each in self.clusters.items() if matches(name, [only])]
        if only and only in self.members and self.members[only].state == "asleep":
            return []
        return [self.cluster(only)] if only else list(self.clusters.values())

    def gaps(self, only: str | None) -> list[str]:
        """Why `chosen` may lack some."""
        return list(self.problems.values()) if not only or is_pattern(only) else []

    def why_dry_run(self, cluster: str, section: str | None = None, rule: str = "") -> str:
        """Empty if the section may write there. One cluster under two names has the stricter mode of the two."""
        if why := self.policy.why_dry_run(cluster, section, rule):
            return why
        twin = next(self.twins(cluster, self.in_dry_run), None)
        return f"it is the same cluster as {twin}, where {self.policy.why_dry_run(twin)}" if twin else ""

    def names_of(self, cluster: str) -> tuple[str, ...]:
        """Return every name that the cluster has in this fleet, the given one first."""
        return cluster, *self.twins(cluster, self.clusters)

    def twins(self, name: str, among: Iterable[str]) -> Iterator[str]:
        """Find the cluster's other names, as far as probes have shown them."""
        own = self.clusters.get(name)
        if not (own and own.contact):
            return
        for other in among:
            contact = self.clusters[other].contact
            if other != name and contact and own.contact.is_same_cluster(contact):
                yield other

    @cached_property
    def in_dry_run(self) -> list[str]:
        """The clusters whose mode a twin would have to take."""
        return [name for name in self.clusters if self.policy.why_dry_run(name)] if self.policy.enforcing else []


def follow_policy(check: Callable[[Policy], None] = lambda _: None) -> Reloader[Snapshot]:
    """For a process that keeps running. `check` may refuse a policy."""

    def load(before: Snapshot | None) -> Snapshot:
        check(policy := load_policy(before.policy.files[0] if before else None))
        return Snapshot.of(policy, before)

    return Reloader(load, lambda snapshot: snapshot.policy.files if snapshot.policy.reload else [])
