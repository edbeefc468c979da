"""The fleet: each cluster, where it comes from, whether it can be worked on, and whether it is written to.

A command has credentials, so `check_clusters` checks each cluster itself. The HTTP API, the console and the client have
none, so `known_clusters` reads Redis. There a worker has published the members and their modes, and workers and
watchers have recorded their checks. Both ways use the check in `cluster_checks`, and so give one state and one cause.
Whether a watcher follows a cluster never changes its state. It only adds a remark.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace

from deadhead.base.times import DAY
from deadhead.features import watched_clusters
from deadhead.fleet.membership import ProgressCallback, contact_problem, map_clusters
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.ledger import Ledger
from deadhead.operations.cluster_checks import access_problem
from deadhead.operations.subjects import Viewer
from deadhead.schema.policy import Policy
from deadhead.schema.policy.traits import ClusterTraits

TWINS_SHOWN = 5
"""Twins are names that lead to the same cluster. A row names this many twins, and counts the rest."""

# Remarks for the reason of a row.
NOT_CHECKED = "no worker or watcher has checked it lately"
NOT_FOLLOWED = "no watcher follows it"
SET_ASIDE = "it answers too slowly, so workers have set it aside"

_OUT_OF_SERVICE = ("asleep", "pending", "refused")
"""The states of a discovered cluster that is not worked on, and so is never checked."""
_TWINS_NAMES = re.compile(r"(?<=the same cluster as )[^;]*")
"""Matches the end of a row's remark on twins, and of what `Snapshot.why_dry_run` says of a twin."""


@dataclass(frozen=True)
class ClusterStatus:
    """One row of `deadhead clusters`, of `GET /v1/clusters` and of the console's page.

    `publish_clusters` stores the fields in this order.
    """

    name: str
    source: str
    """The entry of `discover` that has found the cluster, or `policy` if the policy lists it."""
    state: str
    """`ready`, `failing` or `unknown` for a cluster in service, and otherwise `asleep`, `pending` or `refused`."""
    mode: str
    reason: str
    """The cause of the state, followed by any remarks."""
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def labels_as_text(self) -> str:
        return ",".join(f"{key}={value}" for key, value in sorted(self.labels.items()))


def check_clusters(snapshot: Snapshot, progress: ProgressCallback | None = None) -> list[ClusterStatus]:
    """Check the clusters that are in service, and return them with the others. The snapshot's selector applies."""

    def check(cluster: Cluster) -> str:
        return contact_problem(cluster) or access_problem(snapshot, cluster)

    selected = snapshot.select_clusters(None)
    problems = map_clusters(selected, check, progress)
    problem_by_name = {cluster.name: problem for cluster, problem in zip(selected, problems, strict=True)}
    find_twins(snapshot, problem_by_name)
    return [
        _with_check(status, problem_by_name[status.name]) if status.name in problem_by_name else status
        for status in _unchecked_statuses(snapshot)
        if snapshot.is_selected(status.name, None)
    ]


def publish_clusters(ledger: Ledger, snapshot: Snapshot) -> None:
    """Store a worker's list of the fleet, for the processes that have no credentials."""
    rows = [astuple(status) for status in _unchecked_statuses(snapshot)]
    # This worker may not have listed a source yet. Another may work on its clusters, so a pause must still find them.
    if unlisted_sources := snapshot.policy.discover.keys() - snapshot.listed:
        rows += [
            row for row in ledger.blobs.fleet.get("clusters") or () if ClusterStatus(*row).source in unlisted_sources
        ]
    ledger.blobs.fleet.put("clusters", rows, 30 * DAY)


def known_clusters(ledger: Ledger, policy: Policy | None) -> list[ClusterStatus]:
    """Return the fleet as workers and watchers have last seen it, without asking any cluster."""
    published = [ClusterStatus(*row) for row in ledger.blobs.fleet.get("clusters") or ()]
    status_by_name = {status.name: status for status in published}
    needs_a_watcher: set[str] = set()
    if policy:
        # The policy's own clusters are known even before a worker has published them.
        for name in policy.named_clusters.keys() - status_by_name.keys():
            mode = "dry-run" if policy.why_dry_run(name) else "enforce"
            status_by_name[name] = ClusterStatus(name, "policy", "unknown", mode, "", policy.clusters[name].labels)
        discovered = {
            status.name: ClusterTraits(status.labels) for status in published if policy.source_of(status.name)
        }
        needs_a_watcher = set(watched_clusters(policy.with_traits(discovered), status_by_name))

    checks = ledger.cluster_health.checks()
    followed = ledger.cluster_health.followed()
    set_aside = set(ledger.clusters.failing())

    def with_observations(status: ClusterStatus) -> ClusterStatus:
        name = status.name
        if status.state in _OUT_OF_SERVICE:
            return status

        if name in checks:
            status = _with_check(status, checks[name].problem)
        elif name in set_aside:
            status = _with_check(status, SET_ASIDE)
        else:
            status = replace(status, state="unknown", reason=_join_remarks(NOT_CHECKED, status.reason))

        # The cause of a failure explains the watcher's trouble too.
        if status.state == "failing":
            return status
        if name in followed and followed[name].problem:
            return replace(status, reason=_join_remarks(status.reason, f"a watch is failing: {followed[name].problem}"))
        if name not in followed and name in needs_a_watcher:
            return replace(status, reason=_join_remarks(status.reason, NOT_FOLLOWED))
        return status

    return [with_observations(status_by_name[name]) for name in sorted(status_by_name)]


def visible_clusters(ledger: Ledger, policy: Policy | None, viewer: Viewer) -> list[ClusterStatus]:
    """Return the known clusters that the viewer covers. Only a viewer who covers all clusters is told twins' names."""
    statuses = known_clusters(ledger, policy)
    if viewer.has_cluster("*"):
        return statuses
    return [
        replace(status, reason=_TWINS_NAMES.sub("another of the fleet", status.reason))
        for status in statuses
        if viewer.has_cluster(status.name)
    ]


def find_twins(snapshot: Snapshot, names: Iterable[str]) -> None:
    """Probe the clusters that must be probed before the snapshot can tell the mode of each of `names`.

    One cluster under two names has the stricter mode of the two, and only a probe shows that two names are twins. So a
    name that enforces must be compared with every name that is in dry run.
    """
    if not snapshot.in_dry_run:
        return
    enforcing = [name for name in names if not snapshot.policy.why_dry_run(name)]
    if enforcing:
        map_clusters(map(snapshot.cluster, [*enforcing, *snapshot.in_dry_run]), contact_problem)


def _with_check(status: ClusterStatus, problem: str) -> ClusterStatus:
    """Put the result of a check into a row. An empty `problem` means that the check has passed."""
    state = "failing" if problem else "ready"
    return replace(status, state=state, reason=_join_remarks(problem, status.reason))


def _join_remarks(*remarks: str) -> str:
    return "; ".join(remark for remark in remarks if remark)


def _unchecked_statuses(snapshot: Snapshot) -> list[ClusterStatus]:
    """List the fleet. A cluster that is in service has the state `unknown`, and its twins as its reason."""
    # Only clusters that share a UID or an address can be twins. The index saves comparing all with all.
    names_by_identifier = defaultdict[str, list[str]](list)
    for name, cluster in snapshot.clusters.items():
        if cluster.contact:
            for identifier in (cluster.contact.uid, cluster.contact.address):
                if identifier:
                    names_by_identifier[identifier].append(name)

    def remark_on_twins(name: str) -> str:
        contact = snapshot.clusters[name].contact
        if not contact:
            return ""
        candidates = {*names_by_identifier[contact.uid], *names_by_identifier[contact.address]}
        twins = sorted(snapshot.twins(name, candidates))
        if not twins:
            return ""
        remark = f"the same cluster as {', '.join(twins[:TWINS_SHOWN])}"
        if len(twins) > TWINS_SHOWN:
            remark += f" and {len(twins) - TWINS_SHOWN:,} more"
        return remark

    def status_of(name: str) -> ClusterStatus:
        source = snapshot.policy.source_of(name) or "policy"
        mode = "dry-run" if snapshot.why_dry_run(name) else "enforce"
        if name in snapshot.clusters:
            return ClusterStatus(name, source, "unknown", mode, remark_on_twins(name), snapshot.labels_of(name))
        member = snapshot.members[name]
        return ClusterStatus(name, source, member.state, mode, member.reason, snapshot.labels_of(name))

    all_names = dict.fromkeys([*snapshot.policy.named_clusters, *snapshot.members])
    return [status_of(name) for name in all_names]
