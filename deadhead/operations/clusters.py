"""The fleet: each cluster, where it comes from, whether it can be worked on, and whether it is written to.

A command has credentials, so `clusters` checks each cluster itself. The HTTP API, the console and the client have
none, so `known_clusters` reads Redis. There a worker has published the members and their modes, and workers and
watchers have recorded their checks. Both ways use the check in `cluster_checks`, and so give one state and one cause.
Whether a watcher follows a cluster never changes its state. It only adds a remark.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace

from deadhead.base.times import DAY
from deadhead.features import watched_clusters
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.ledger import Ledger
from deadhead.operations.cluster_checks import access_problem
from deadhead.schema.policy import Policy

TWINS_SHOWN = 5
NOT_CHECKED = "no worker or watcher has checked it lately"
NOT_FOLLOWED = "no watcher follows it"
SET_ASIDE = "it keeps workers waiting"


@dataclass(frozen=True)
class ClusterStatus:
    """One row of `deadhead clusters`, of `GET /v1/clusters` and of the console's page."""

    name: str
    source: str
    state: str
    mode: str
    reason: str


def clusters(snapshot: Snapshot, progress: Progress | None = None) -> list[ClusterStatus]:
    """Check every cluster that is in service, and return the whole fleet."""

    def check(cluster: Cluster) -> str:
        return contact_problem(cluster) or access_problem(snapshot, cluster)

    found = across(snapshot.clusters.values(), check, progress)
    problems = dict(zip(snapshot.clusters, found, strict=True))
    return [
        _checked(status, problems[status.name]) if status.name in problems else status
        for status in _unchecked(snapshot)
    ]


def publish_clusters(ledger: Ledger, snapshot: Snapshot) -> None:
    """Store a worker's list of the fleet, for the processes that have no credentials."""
    ledger.blobs.fleet.put("clusters", [astuple(status) for status in _unchecked(snapshot)], 30 * DAY)


def known_clusters(ledger: Ledger, policy: Policy | None) -> list[ClusterStatus]:
    """Return the fleet as workers and watchers have last seen it, without asking any cluster."""
    known = {row[0]: ClusterStatus(*row) for row in ledger.blobs.fleet.get("clusters") or ()}
    needs_a_watcher: set[str] = set()
    if policy:
        for name in policy.named_clusters.keys() - known.keys():
            mode = "dry-run" if policy.why_dry_run(name) else "enforce"
            known[name] = ClusterStatus(name, "policy", "unknown", mode, "")
        needs_a_watcher = set(watched_clusters(policy, known))

    checks = ledger.cluster_health.checks()
    followed = ledger.cluster_health.followed()
    set_aside = set(ledger.clusters.failing())

    def updated(status: ClusterStatus) -> ClusterStatus:
        name = status.name
        if status.state in ("asleep", "pending", "refused"):
            return status

        if name in checks:
            status = _checked(status, checks[name].problem)
        elif name in set_aside:
            status = _checked(status, SET_ASIDE)
        else:
            status = replace(status, state="unknown", reason=_joined(NOT_CHECKED, status.reason))

        # The cause of a failure explains the watcher's trouble too.
        if status.state == "failing":
            return status
        if name in followed and followed[name].problem:
            return replace(status, reason=_joined(status.reason, f"a watch is failing: {followed[name].problem}"))
        if name not in followed and name in needs_a_watcher:
            return replace(status, reason=_joined(status.reason, NOT_FOLLOWED))
        return status

    return [updated(known[name]) for name in sorted(known)]


def _checked(status: ClusterStatus, problem: str) -> ClusterStatus:
    state = "failing" if problem else "ready"
    return replace(status, state=state, reason=_joined(problem, status.reason))


def _joined(*remarks: str) -> str:
    return "; ".join(filter(None, remarks))


def _unchecked(snapshot: Snapshot) -> list[ClusterStatus]:
    """List the fleet. A cluster that is in service has the state `unknown`, and its other names as its reason."""
    # Only clusters that share a UID or an address can be twins. The index saves comparing all with all.
    sharing = defaultdict[str, list[str]](list)
    for name, cluster in snapshot.clusters.items():
        if cluster.contact:
            for sign in filter(None, (cluster.contact.uid, cluster.contact.address)):
                sharing[sign].append(name)

    def other_names(name: str) -> str:
        contact = snapshot.clusters[name].contact
        candidates = {*sharing[contact.uid], *sharing[contact.address]} if contact else set()
        twins = sorted(snapshot.twins(name, candidates))
        if not twins:
            return ""
        remark = f"the same cluster as {', '.join(twins[:TWINS_SHOWN])}"
        if len(twins) > TWINS_SHOWN:
            remark += f" and {len(twins) - TWINS_SHOWN:,} more"
        return remark

    def status(name: str) -> ClusterStatus:
        source = snapshot.policy.source_of(name) or "policy"
        mode = "dry-run" if snapshot.why_dry_run(name) else "enforce"
        if name in snapshot.clusters:
            return ClusterStatus(name, source, "unknown", mode, other_names(name))
        member = snapshot.members[name]
        return ClusterStatus(name, source, member.state, mode, member.reason)

    return [status(name) for name in dict.fromkeys([*snapshot.policy.named_clusters, *snapshot.members])]


def find_twins(snapshot: Snapshot, names: Iterable[str]) -> None:
    """After this, the snapshot knows the mode of each of `names`."""
    if snapshot.in_dry_run and (enforcing := [each for each in names if not snapshot.policy.why_dry_run(each)]):
        across(map(snapshot.cluster, [*enforcing, *snapshot.in_dry_run]), contact_problem)
