"""Prints what `deadhead scan` has found, as tables, JSON, CSV or a proposed policy."""

from collections import Counter

import yaml

from deadhead.base.text import counted, format_bytes
from deadhead.features.expiry.scan import DANGLING, HELM_RELEASE, UNUSED
from deadhead.features.expiry.scan.proposal import PREFACE, propose_policy
from deadhead.kube.objects import Obj
from deadhead.schema.results import Outcome, Result
from producers.cli.output import note_errors, print_csv, print_json, print_table
from producers.cli.scanning import FleetScan

MAX_TOTALS = 30
"""The most rows in the table of totals, which has one for each cluster, namespace and kind."""
ROWS_PER_RULE = 10
"""The most objects that are listed for one rule and kind. `-o json` lists all."""

_CSV_COLUMNS = ("cluster", "namespace", "kind", "name", "outcome", "rule", "due", "reason")


def print_scan(scan: FleetScan, output: str) -> None:
    """Print the scan in the format that `--output` names."""
    if output == "json":
        results = [result.model_dump() for result in scan.results]
        print_json({"totals": scan.totals, "results": results, "errors": scan.errors})
        return

    if output == "csv":
        print_csv(_CSV_COLUMNS, map(_csv_row, scan.results))
    elif output == "policy":
        policy = propose_policy(scan.results, scan.policy)
        print(PREFACE + yaml.safe_dump(policy, sort_keys=False, default_flow_style=None), end="")
    elif scan.results or not scan.errors:
        # A scan that has only errors prints no summary, because its zeros would pass for a clean cluster.
        _print_tables(scan)
    note_errors(scan.errors)


def _csv_row(result: Result) -> list[object]:
    return [getattr(result, column) for column in _CSV_COLUMNS]


def _print_tables(scan: FleetScan) -> None:
    results = scan.results
    deletable = [result for result in results if result.outcome is Outcome.WOULD_DELETE]
    dangling = [result for result in results if result.rule == DANGLING]
    releases = [result for result in results if result.rule == HELM_RELEASE]
    kept = [result for result in results if result.outcome is Outcome.KEPT]
    too_young = [result for result in kept if result.due]
    # The rule for unused objects keeps an object if it is used, or if there is no telling.
    used_or_unknown = [result for result in kept if result.rule == UNUSED]
    used_count = sum(result.reason.startswith("used") for result in used_or_unknown)
    unknown_count = len(used_or_unknown) - used_count

    if scan.totals:
        _print_totals(scan.totals)
    if findings := deletable + dangling + releases:
        _print_findings(findings)
    print(f"{counted(len(deletable), 'object')} could go now, and {len(too_young):,} more once old enough.")
    print(f"Dangling: {len(dangling):,}.")
    if releases:
        print(f"Helm releases, which only a rule of your own uninstalls: {len(releases):,}.")
    print(f"The other ConfigMaps, Secrets, claims and accounts: {used_count:,} used, {unknown_count:,} unknown.")
    print("Nothing was written. `-o json` lists all with their evidence, and `-o policy` prints a policy for them.")


def _print_totals(totals: list[Obj]) -> None:
    headings = ("CLUSTER", "NAMESPACE", "KIND", "OBJECTS", "STORAGE", "CPU", "MEMORY")
    print_table(headings, map(_totals_row, totals[:MAX_TOTALS]))
    if len(totals) > MAX_TOTALS:
        print(f"… and {len(totals) - MAX_TOTALS:,} more")
    print()


def _totals_row(total: Obj) -> tuple[object, ...]:
    storage = format_bytes(total["storageBytes"]) if total["storageBytes"] else ""
    cpu = f"{total['cpuMillicores'] / 1000:g}" if total["cpuMillicores"] else ""
    memory = format_bytes(total["memoryBytes"]) if total["memoryBytes"] else ""
    return total["cluster"], total["namespace"], total["kind"], f"{total['objects']:,}", storage, cpu, memory


def _print_findings(findings: list[Result]) -> None:
    counts: Counter[tuple[str | None, str]] = Counter()
    rows = []
    for finding in findings:
        group = (finding.rule, finding.kind)
        counts[group] += 1
        if counts[group] <= ROWS_PER_RULE:
            rows.append((finding.rule, finding.cluster, finding.subject, _evidence(finding)))
    print_table(("RULE", "CLUSTER", "OBJECT", "EVIDENCE"), rows)
    print()


def _evidence(finding: Result) -> str:
    """Return the finding's reason without the part that the table has no use for."""
    if finding.rule == UNUSED:
        # The reason starts with when the object expired. That means nothing here, as a scan allows it no time at all.
        _, _, evidence = finding.reason.partition("; ")
        return evidence
    return finding.reason.removeprefix("dangling: ")
