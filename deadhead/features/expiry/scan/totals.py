"""Sums up a scan's findings, in all and by group."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from deadhead.features.expiry.scan.findings import ScanResult, by_cost
from deadhead.kube.objects import Obj
from deadhead.kube.sizes import MEASURES
from deadhead.schema.savings import Prices, priced


def total_of(findings: Sequence[ScanResult], prices: Prices | None) -> Obj:
    """Count findings, and add up what they hold. `retainedBytes` is the storage that deleting them would not free."""
    counts = Counter(finding.finding for finding in findings)
    amounts = {measure: sum(finding.amounts[measure] for finding in findings) for measure in MEASURES}
    return {
        "objects": len(findings),
        "delete": counts["delete"],
        "review": counts["review"],
        **priced(amounts, prices),
        "retainedBytes": sum(size for finding in findings for size in (finding.retained or {}).values()),
    }


def totals_by(keys: Sequence[str], findings: Sequence[ScanResult], prices: Prices | None) -> list[Obj]:
    """Return a total for each group of findings that agree in `keys`, such as `owner`. The dearest comes first."""
    groups = defaultdict[tuple[str | None, ...], list[ScanResult]](list)
    for finding in findings:
        groups[tuple(getattr(finding, key) for key in keys)].append(finding)
    rows = [dict(zip(keys, group, strict=True)) | total_of(members, prices) for group, members in groups.items()]
    return sorted(rows, key=lambda row: (by_cost(row), -row["objects"]))
