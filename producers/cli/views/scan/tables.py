"""Prints a scan for a terminal. The first screen has the total, the ten largest findings and what to run next."""

import sys

from deadhead.base.text import printable
from deadhead.features.expiry.scan import HELM_RELEASE
from deadhead.features.expiry.scan.findings import ScanResult
from deadhead.kube.objects import object_name
from producers.cli.output import print_entry, print_table
from producers.cli.scanning import FleetScan
from producers.cli.views.scan.groups import groups_of
from producers.cli.views.scan.wording import briefly, cost, headline

LARGEST = 10

_SHORT_KINDS = {"PersistentVolumeClaim": "PVC", "PersistentVolume": "PV"}


def print_tables(scan: FleetScan, *, show_all: bool) -> None:
    """Print the first screen, and then every finding. In a terminal that takes `show_all`, or it would scroll away."""
    print("\n".join(map(printable, headline(scan))))
    lists_all = show_all or not sys.stdout.isatty()
    if scan.findings:
        print()
        _print_largest(scan)
        _print_next_commands(scan, lists_all=lists_all)
        if lists_all:
            _print_groups(scan)
        else:
            _print_owners(scan)
    if lists_all:
        _print_other_releases(scan)


def _print_next_commands(scan: FleetScan, *, lists_all: bool) -> None:
    print("\nNothing was changed. Next:")
    if not lists_all:
        print(f"  {scan.command} --all  # every finding with its evidence, by owner and namespace")
    print(f"  {scan.command} -o html > waste.html  # a page to mail to the teams")
    print(f"  {scan.command} -o policy > proposed.yaml  # a dry run of the rules that can take these")
    if not scan.currency:
        print(f"  {scan.command} --prices cpu=25,memory=3.5,storage=0.08,loadBalancer=18  # at your own prices")


def _print_largest(scan: FleetScan) -> None:
    rows = [
        (
            cost(finding.amounts),
            briefly(finding.amounts),
            finding.finding,
            finding.category,
            finding.cluster if len(scan.clusters) > 1 else "",
            object_name(_SHORT_KINDS.get(finding.kind, finding.kind), finding.namespace, finding.name),
            finding.owner,
            finding.age,
        )
        for finding in scan.findings[:LARGEST]
    ]
    headings = (f"{scan.currency}/MONTH", "HOLDS", "FINDING", "WHY", "CLUSTER", "OBJECT", "OWNER", "AGE")
    print_table(headings, rows, drop_empty=True)


def _print_owners(scan: FleetScan) -> None:
    groups = groups_of(scan)
    rows = [
        (name, cost(total), briefly(total), f"{total['delete']:,}", f"{total['review']:,}")
        for name, total, _places in groups[:LARGEST]
    ]
    print()
    print_table(("OWNER", f"{scan.currency}/MONTH", "HOLDS", "DELETE", "REVIEW"), rows, drop_empty=True)
    if len(groups) > LARGEST:
        print(f"… and {len(groups) - LARGEST:,} more")


def _print_groups(scan: FleetScan) -> None:
    for group in groups_of(scan):
        print()
        print_entry([(group.name, "bold underline"), (_summary(group.total, scan), "")], "")
        for place in group.places:
            print()
            print_entry([(place.name, "bold"), (_summary(place.total, scan), "")], "")
            for finding in place.findings:
                _print_finding(finding, scan)


def _print_finding(finding: ScanResult, scan: FleetScan) -> None:
    details = "For: " + "; ".join(finding.evidence_for) + "."
    if finding.evidence_against:
        details += " Against: " + "; ".join(finding.evidence_against) + "."
    figures = ", ".join(filter(None, (_figures(finding.amounts, scan), finding.age and f"age {finding.age}")))
    # Rich takes a millisecond for each line, and a large cluster has thousands of findings.
    print(printable(f"{finding.finding}  {finding.subject}  {figures}"))
    print(printable(f"    {details}"))


def _print_other_releases(scan: FleetScan) -> None:
    releases = [result for result in scan.other_results if result.rule == HELM_RELEASE]
    if releases:
        print()
        rows = [(release.subject, release.cluster, release.reason) for release in releases]
        print_table(("OTHER HELM RELEASES", "CLUSTER", "STATE"), rows)


def _summary(total: dict[str, float], scan: FleetScan) -> str:
    words = {"delete": "safe to delete", "review": "to review"}
    counts = [f"{total[finding]:,} {words[finding]}" for finding in words if total[finding]]
    return ", ".join(filter(None, (*counts, _figures(total, scan))))


def _figures(amounts: dict[str, float], scan: FleetScan) -> str:
    money = f"about {cost(amounts)} {scan.currency} a month" if cost(amounts) else ""
    return ", ".join(filter(None, (briefly(amounts), money)))
