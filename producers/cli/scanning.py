"""Runs `deadhead scan` on the chosen clusters, and merges what it finds. `views/scan.py` prints that."""

import gc
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.memory import share_one_pool_between_threads
from deadhead.features.expiry.scan import Scan, scan
from deadhead.features.expiry.scan.findings import ScanResult, by_cost
from deadhead.features.expiry.scan.totals import total_of, totals_by
from deadhead.fleet.membership import contact_problem, map_clusters
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Obj
from deadhead.schema.fields import Namespace, Strict, validate
from deadhead.schema.policy import Policy
from deadhead.schema.savings import Prices
from producers.cli.fleet import load_snapshot, note_absent_clusters, note_hidden_secrets, progress

CONCURRENT_SCANS = 4
"""The most clusters that are scanned at once. A scan holds its cluster's objects in memory."""
SWITCH_INTERVAL = 0.0005
"""The seconds for which the search may keep a thread from reading its socket. The default is ten times that."""


class _Arguments(Strict):
    namespace: Namespace | None


@dataclass(frozen=True)
class FleetScan:
    """The scans of all chosen clusters as one. `scan_fleet` makes it, and `deadhead scan` prints it."""

    policy: Policy
    """The user's own policy, with any prices from the command line. A proposed policy builds on it."""
    clusters: list[str]
    findings: list[ScanResult]
    """The results that are waste, with the most expensive first."""
    other_results: list[ScanResult]
    errors: list[str]
    """What could not be seen."""
    command: str
    """The command line that makes this scan again."""

    @property
    def currency(self) -> str | None:
        return self.policy.prices.currency if self.policy.prices else None

    def total(self) -> Obj:
        return total_of(self.findings, self.policy.prices)

    def totals_by(self, *keys: str) -> list[Obj]:
        return totals_by(keys, self.findings, self.policy.prices)


def scan_fleet(
    cluster_pattern: str | None, selector: str | None, namespace: str | None, prices: str | None
) -> FleetScan:
    """Scan the clusters that `--cluster` covers. A cluster that fails becomes an error, and the others go on."""
    validate(_Arguments, {"namespace": namespace}, "arguments")
    share_one_pool_between_threads()
    given_prices = None if prices is None else _parse_prices(prices)
    snapshot = load_snapshot(selector=selector, only_reads=True)
    note_absent_clusters(snapshot, cluster_pattern)
    policy = snapshot.policy
    if given_prices:
        changes = {key: getattr(given_prices, key) for key in given_prices.model_fields_set}
        policy = policy.model_copy(update={"prices": (policy.prices or Prices()).model_copy(update=changes)})

    clusters = snapshot.select_clusters(cluster_pattern)
    if len(clusters) == 1:
        scans = [_scan_single_cluster(clusters[0], policy, namespace)]
    else:
        scans = _scan_clusters(clusters, policy, namespace)

    note_hidden_secrets(snapshot)

    results = [result for cluster_scan in scans for result in cluster_scan.results]
    errors = [error for cluster_scan in scans for error in cluster_scan.errors]
    errors += snapshot.source_problems_for(cluster_pattern)
    findings = [result for result in results if result.finding]
    findings.sort(key=lambda finding: (by_cost(finding.amounts), finding.cluster, finding.subject))
    other_results = [result for result in results if not result.finding]

    flags = {"--cluster": cluster_pattern, "--cluster-selector": selector, "-n": namespace, "--prices": prices}
    command = "deadhead scan" + "".join(f" {flag} {shlex.quote(value)}" for flag, value in flags.items() if value)
    return FleetScan(policy, [cluster.name for cluster in clusters], findings, other_results, errors, command)


def _parse_prices(text: str) -> Prices:
    """Read the value of `--prices`, such as `currency=EUR,storage=0.08`."""
    prices: Obj = {}
    for entry in text.split(","):
        key, has_a_value, value = (part.strip() for part in entry.partition("="))
        if not has_a_value:
            raise InvalidInput(f"--prices: {entry!r:.60} is not KEY=VALUE, as in storage=0.08,loadBalancer=18")
        try:
            prices[key] = value if key == "currency" else float(value)
        except ValueError:
            raise InvalidInput(f"--prices: {key:.60}: {value!r:.60} is not a number") from None
    return validate(Prices, prices, "--prices")


def _scan_single_cluster(cluster: Cluster, policy: Policy, namespace: str | None) -> Scan:
    """Scan the only chosen cluster. Progress is counted in kinds, and a mistake of the user's ends the command."""
    with progress("Scanning", "kinds") as show_progress, _interpreter_tuned_for_a_scan():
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


@contextmanager
def _interpreter_tuned_for_a_scan() -> Iterator[None]:
    """Spare the collector its passes over the recording, and give the threads that read lists quicker turns."""
    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(usual_interval)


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
