"""One policy together with the fleet at one moment.

A snapshot never changes: a new policy or a new cluster makes a new snapshot. So a step or a command that holds one
sees the same policy and the same clusters from start to end.

One cluster can be in the fleet under several names, for example once in the policy and once through a source. Such
names are called twins here. Probes reveal them, and the strictest settings of all twins apply to each.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.logs import log
from deadhead.base.patterns import is_pattern, matches
from deadhead.base.reloading import Reloader
from deadhead.fleet.sources import Member
from deadhead.kube.cluster import Cluster
from deadhead.kube.selectors import Selector
from deadhead.schema.fields import spelling_hint
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.general import ClusterAccess

_MOST_SUGGESTIONS = 50
"""How many cluster names an error draws its suggestion from. A fleet can have thousands."""


@dataclass(frozen=True)
class Snapshot:
    """A policy with its clusters. `Snapshot.of` and the `Fleet` make it, and features, steps and commands read it."""

    policy: Policy
    clusters: Mapping[str, Cluster]
    """The clusters that are in service: the policy's own, and the discovered ones that are ready."""
    members: Mapping[str, Member] = field(default_factory=dict)
    """All discovered clusters, whatever their state."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why a source cannot be listed, by the source's name."""
    listed: frozenset[str] = frozenset()
    """The names of the sources whose members are known, if only from an earlier list."""
    selector: Selector | None = None
    """A command's `--cluster-selector`. It narrows `select_clusters`, and the other clusters still count as twins."""

    def __post_init__(self) -> None:
        """Tell the policy of the members' traits, so that no snapshot has a policy that disagrees with its fleet."""
        if self.listed:
            traits = {
                name: replace(member.traits, labels=self.labels_of(name)) for name, member in self.members.items()
            }
            object.__setattr__(self, "policy", self.policy.with_traits(traits))

    @staticmethod
    def of(policy: Policy, before: "Snapshot | None" = None) -> "Snapshot":
        """Make a snapshot of the policy's own clusters, without the discovered ones.

        A cluster that is reached in the same way as in the snapshot `before` keeps its client, and so its connections.
        """

        def connect(name: str, access: ClusterAccess) -> Cluster:
            if before and before.policy.named_clusters.get(name) == access and before.policy.reload == policy.reload:
                return before.clusters[name]
            return Cluster.connect(name, access.kubeconfig, access.context, access.requests_per_second, policy.reload)

        return Snapshot(policy, {name: connect(name, access) for name, access in policy.named_clusters.items()})

    def cluster(self, name: str) -> Cluster:
        """Return the client of a cluster that is in service.

        Raise Transient if the cluster is discovered but not ready, or if its source cannot be listed. Raise
        InvalidInput if the fleet has no such cluster.
        """
        if name in self.clusters:
            return self.clusters[name]
        if member := self.members.get(name):
            raise Transient(str(member))
        if source_problem := self.problems.get(self.policy.source_of(name) or ""):
            raise Transient(source_problem)
        suggestion = spelling_hint(name, list(self.clusters)[:_MOST_SUGGESTIONS])
        raise InvalidInput(f"the policy has no cluster named {name} ({suggestion})")

    def cluster_or_placeholder(self, name: str) -> Cluster:
        """Return the client of a cluster. If that is not in service, every request through the client fails."""
        return self.clusters.get(name) or Cluster.out_of_service(name)

    def labels_of(self, name: str) -> dict[str, str]:
        """Return all of a cluster's labels. The policy's word goes before that of a Secret or a Shoot."""
        if member := self.members.get(name):
            source = self.policy.discover.get(self.policy.source_of(name) or "")
            return {**member.traits.labels, **(source.labels if source else {})}
        access = self.policy.clusters.get(name)
        return dict(access.labels) if access else {}

    def is_selected(self, name: str, only: str | None) -> bool:
        """Tell whether a command's `--cluster` and `--cluster-selector` both take the cluster."""
        has_the_labels = not self.selector or self.selector.matches(self.labels_of(name))
        return has_the_labels and matches(name, [only or "*"])

    def select_clusters(self, only: str | None) -> list[Cluster]:
        """Return the clusters that a command's `--cluster` selects: the one named, those that match, or else all.

        A cluster that is asleep selects nothing, and is no error.
        """
        is_one_name = only and not (is_pattern(only) and self.policy.may_have_cluster(only))
        is_asleep = only and only in self.members and self.members[only].state == "asleep"
        if only and is_one_name and not is_asleep:
            self.cluster(only)  # This raises the error about a cluster that is unknown or not in service.
        return [cluster for name, cluster in self.clusters.items() if self.is_selected(name, only)]

    def source_problems_for(self, only: str | None) -> list[str]:
        """Return the problems of the sources, for which `select_clusters` may lack clusters.

        A plain name can lack none.
        """
        if only and not is_pattern(only):
            return []
        return list(self.problems.values())

    def why_dry_run(self, cluster: str, section: str | None = None, rule: str = "") -> str:
        """Return why the section may not write to the cluster, or an empty string if it may.

        One cluster under two names has the stricter mode of the two.
        """
        if reason := self.policy.why_dry_run(cluster, section, rule):
            return reason
        # The other name is left out, because this reason reaches people who may know of this cluster only.
        if any(self.twins(cluster, self.in_dry_run)):
            return "it is the same cluster as one that is in dry run, which `deadhead clusters` names"
        return ""

    def names_of(self, cluster: str) -> tuple[str, ...]:
        """Return every name that the cluster has in this fleet, the given one first."""
        return cluster, *self.twins(cluster, self.clusters)

    def twins(self, name: str, among: Iterable[str]) -> Iterator[str]:
        """Yield the cluster's other names, as far as probes have shown them."""
        cluster = self.clusters.get(name)
        if not (cluster and cluster.contact):
            return
        for other_name in among:
            other_contact = self.clusters[other_name].contact
            if other_name != name and other_contact and cluster.contact.is_same_cluster(other_contact):
                yield other_name

    @cached_property
    def in_dry_run(self) -> list[str]:
        """The clusters that are in dry run although the policy enforces. Their twins have to take that mode."""
        if not self.policy.enforcing:
            return []
        return [name for name in self.clusters if self.policy.why_dry_run(name)]


def follow_policy(check: Callable[[Policy], None] = lambda _: None) -> Reloader[Snapshot]:
    """Load the policy for a process that keeps running, as a snapshot that is replaced when the files change.

    `check` may refuse a policy by raising an error.
    """

    def load(before: Snapshot | None) -> Snapshot:
        main_file = before.policy.files[0] if before else None
        policy = load_policy(main_file)
        check(policy)
        for team in policy.broken_teams.values():
            log.error(team.describe_problem())
        return Snapshot.of(policy, before)

    return Reloader(load, lambda snapshot: snapshot.policy.files if snapshot.policy.reload else [])
