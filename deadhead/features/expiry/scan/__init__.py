"""`deadhead scan`: finds the waste on a cluster, and says what it costs. It only reads, and needs no policy or Redis.

A scan lists the whole cluster once, and then looks at that recording in two ways:

- `by_rules` applies the built-in rules and the unused and dangling checks, as a real run would. Only that can make a
  finding `delete`.
- `finders` and `releases` look for what is probably waste, and what no rule could take without a person. Their findings
  are for `review`, and have evidence both for and against.

`costs` then shares out the disks, pods and load balancers among the findings, and `results` words them. `totals` sums
them up, and `proposal` turns them into a policy.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from deadhead.base.errors import DeadheadError
from deadhead.base.text import shorten
from deadhead.features.expiry.scan.by_rules import Judged, RuleJudge
from deadhead.features.expiry.scan.finders import FINDERS
from deadhead.features.expiry.scan.findings import ScanResult, Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.scan.releases import ScannedRelease, read_releases, suspect_releases
from deadhead.features.expiry.scan.results import results_of
from deadhead.kube.cluster import Cluster
from deadhead.kube.recorded import RecordedCluster
from deadhead.kube.secrets import is_secret_kind
from deadhead.schema.policy import Policy

HELM_RELEASE = "helm-release"
"""The `rule` of a Helm release's result."""


@dataclass
class Scan:
    """What a scan of one cluster has found. `scan` makes it, and the command prints it."""

    results: list[ScanResult] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """What the scan could not see."""


def scan(live: Cluster, policy: Policy, namespace: str | None, progress: Callable[[int, int], None]) -> Scan:
    """Scan a cluster, or one namespace of it. Of the policy, only protected namespaces, owners and prices count.

    `progress` is called with the number of kinds that have been listed, and the number of all kinds.
    """
    fallback_namespace = namespace or live.default_namespace()
    cluster = RecordedCluster(live, fallback_namespace, is_secret_kind, progress)
    try:
        inventory = Inventory(cluster, namespace, cluster.cap_at_server_time(time.time()))
        judged = list(RuleJudge(inventory, policy).judge_all())
        releases = list(read_releases(inventory))
        judged += [Judged(release.obj, HELM_RELEASE, str(release)) for release in releases]
        suspicions = list(_suspicions(inventory, releases))
        return Scan(results_of(judged, suspicions, inventory, policy), _what_went_unseen(cluster))
    finally:
        cluster.stop()


def _suspicions(inventory: Inventory, releases: list[ScannedRelease]) -> Iterator[Suspicion]:
    """Run every finder. One that needs a list which has failed stops, and the scan's errors name that list."""
    for finder in FINDERS:
        with suppress(DeadheadError):
            yield from finder(inventory)
    with suppress(DeadheadError):
        yield from suspect_releases(releases, inventory)


def _what_went_unseen(cluster: RecordedCluster) -> list[str]:
    """Word the errors of the lists. All forbidden kinds share one line, as there may be hundreds."""
    problems = []
    forbidden = sorted(kind for kind, error in cluster.failures.items() if error.status == HTTPStatus.FORBIDDEN)
    if forbidden:
        problems.append(f"not allowed to list in all namespaces: {shorten(', '.join(forbidden), 2000)}")
    for kind, error in cluster.failures.items():
        if error.status != HTTPStatus.FORBIDDEN:
            problems.append(f"{kind} cannot be listed: {error}")
    problems += cluster.discovery().unavailable_api_problems()
    return [f"cluster {cluster.name}: {problem}" for problem in problems]
