"""The fleet: each cluster, where it comes from, whether it answers, and whether it is written to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from deadhead.fleet.membership import Progress, across
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import PROBE_TIMEOUT, Cluster

PATIENCE = 2 * PROBE_TIMEOUT
TWINS_SHOWN = 5


@dataclass(frozen=True)
class ClusterStatus:
    name: str
    source: str
    state: str
    mode: str
    reason: str


def clusters(snapshot: Snapshot, progress: Progress | None = None) -> list[ClusterStatus]:
    across(snapshot.clusters.values(), contact_problem, progress)
    sharing = defaultdict[str, list[str]](list)
    for name, cluster in snapshot.clusters.items():
        for mark in cluster.contact.marks if cluster.contact else ():
            sharing[mark].append(name)

    def status(name: str) -> ClusterStatus:
        source, mode = (
            snapshot.policy.source_of(name) or "policy",
            "dry-run" if snapshot.why_dry_run(name) else "enforce",
        )
        if name not in snapshot.clusters:
            return ClusterStatus(name, source, snapshot.members[name].state, mode, snapshot.members[name].reason)
        contact = snapshot.clusters[name].contact
        assert contact
        twins = sorted(snapshot.twins(name, {other for mark in contact.marks for other in sharing[mark]}))
        more = f" and {len(twins) - TWINS_SHOWN:,} more" * (len(twins) > TWINS_SHOWN)
        remarks = [contact.problem, f"the same cluster as {', '.join(twins[:TWINS_SHOWN])}{more}" if twins else ""]
        state = "failing" if contact.problem else "ready"
        return ClusterStatus(name, source, state, mode, "; ".join(filter(None, remarks)))

    return [status(name) for name in dict.fromkeys([*snapshot.policy.named_clusters, *snapshot.members])]


def contact_problem(cluster: Cluster) -> str:
    """Asks once in a command's life, so that a cluster which hangs costs it one short wait."""
    return cluster.probe(PATIENCE, unless_within=float("inf")).problem


def find_twins(snapshot: Snapshot, names: Iterable[str]) -> None:
    """After this, the snapshot knows the mode of each of `names`."""
    if snapshot.in_dry_run and (enforcing := [each for each in names if not snapshot.policy.why_dry_run(each)]):
        across(map(snapshot.cluster, [*enforcing, *snapshot.in_dry_run]), contact_problem)
