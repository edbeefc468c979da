"""Runs `deadhead scan` on the chosen clusters, and merges what it finds. `views/scan.py` prints that."""

import threading
from dataclasses import dataclass

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.features.expiry.scan import Scan, scan
from deadhead.fleet.membership import contact_problem, map_clusters
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Obj
from deadhead.schema.fields import Namespace, Strict, validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import Result
from producers.cli.fleet import load_snapshot, note_absent_clusters, progress

CONCURRENT_SCANS = 4
"""The most clusters that are scanned at once. A scan holds its cluster's objects in memory."""


class _Arguments(Strict):
    namespace: Namespace | None


@dataclass(frozen=True)
class FleetScan:
    """The scans of all chosen clusters as one. `scan_fleet` makes it, and `deadhead scan` prints it."""

    policy: Policy
    """The user's own policy, on which a proposed policy builds."""
    results: list[Result]
    errors: list[str]
    """What could not be seen."""
    totals: list[Obj]
    """What could be freed, for each cluster, namespace and kind. The rows with the most objects come first."""


def scan_fleet(cluster_pattern: str | None, namespace: str | None) -> FleetScan:
    """Scan the clusters that `--cluster` covers. A cluster that fails becomes an error, and the others go on."""
    validate(_Arguments, {"namespace": namespace}, "arguments")
    snapshot = load_snapshot()
    note_absent_clusters(snapshot, cluster_pattern)

    clusters = snapshot.select_clusters(cluster_pattern)
    if len(clusters) == 1:
        scans = [_scan_single_cluster(clusters[0], snapshot.policy, namespace)]
    else:
        scans = _scan_clusters(clusters, snapshot.policy, namespace)

    results: list[Result] = []
    errors: list[str] = []
    totals: list[Obj] = []
    for cluster_scan in scans:
        results += cluster_scan.results
        errors += cluster_scan.errors
        totals += cluster_scan.totals.rows()
    errors += snapshot.source_problems_for(cluster_pattern)
    totals.sort(key=lambda row: -row["objects"])
    return FleetScan(snapshot.policy, results, errors, totals)


def _scan_single_cluster(cluster: Cluster, policy: Policy, namespace: str | None) -> Scan:
    """Scan the only chosen cluster. Progress is counted in kinds, and a mistake of the user's ends the command."""
    with progress("Scanning", "kinds") as show_progress:
        try:
            cluster_scan = scan(cluster, policy, namespace, show_progress)
        except InvalidInput:
            raise
        except DeadheadError as error:
            return Scan(errors=[str(error)])

    # A misspelt namespace must not pass for a clean one.
    if namespace and not cluster_scan.errors and not cluster.get(NAMESPACE, None, namespace):
        raise InvalidInput(f"cluster {cluster.name} has no namespace {namespace}")
    return cluster_scan


def _scan_clusters(clusters: list[Cluster], policy: Policy, namespace: str | None) -> list[Scan]:
    """Scan several clusters in parallel. Progress is counted in clusters."""
    slots = threading.Semaphore(CONCURRENT_SCANS)

    def scan_cluster(cluster: Cluster) -> Scan:
        try:
            # The probe comes first, so that a cluster which does not answer takes up no slot.
            if problem := contact_problem(cluster):
                return Scan(errors=[problem])
            with slots:
                return scan(cluster, policy, namespace, lambda _done, _total: None)
        except DeadheadError as error:
            return Scan(errors=[str(error)])

    with progress("Scanning", "clusters") as show_progress:
        return map_clusters(clusters, scan_cluster, show_progress)
