"""Groups a scan's findings by owner and then by namespace, for its tables and its page."""

from collections import defaultdict
from typing import NamedTuple

from deadhead.features.expiry.scan.findings import ScanResult
from deadhead.kube.objects import Obj
from producers.cli.scanning import FleetScan

NO_OWNER = "(no owner)"


class Place(NamedTuple):
    """One owner's findings in one namespace, or among one cluster's cluster-scoped objects."""

    name: str
    total: Obj
    findings: list[ScanResult]


class OwnerGroup(NamedTuple):
    """All findings of one owner."""

    name: str
    total: Obj
    places: list[Place]


def groups_of(scan: FleetScan) -> list[OwnerGroup]:
    """Group the findings. At each level, the most expensive comes first."""
    findings = defaultdict[tuple[str | None, str, str | None], list[ScanResult]](list)
    for finding in scan.findings:
        findings[finding.owner, finding.cluster, finding.home_namespace].append(finding)

    groups = {total["owner"]: OwnerGroup(total["owner"] or NO_OWNER, total, []) for total in scan.totals_by("owner")}
    for total in scan.totals_by("owner", "cluster", "home_namespace"):
        namespace = total["home_namespace"]
        name = f"Namespace {namespace}" if namespace else "Cluster-scoped"
        if len(scan.clusters) > 1:
            name += f" on {total['cluster']}"
        place = Place(name, total, findings[total["owner"], total["cluster"], namespace])
        groups[total["owner"]].places.append(place)
    return list(groups.values())
