"""Prints what `deadhead scan` has found: as tables, as JSON or CSV, as a page, or as a proposed policy."""

from deadhead.features.expiry.scan.findings import ScanResult
from deadhead.kube.sizes import MEASURES
from deadhead.schema.savings import MONTHLY_COST
from producers.cli.output import note_errors, print_csv, print_json
from producers.cli.scanning import FleetScan
from producers.cli.views.scan.tables import print_tables

_CSV_FIELDS = ("cluster", "namespace", "kind", "name", "outcome", "rule", "due", "reason")
_CSV_FIELDS_OF_A_FINDING = ("finding", "category", "owner", "age")
_CSV_AMOUNTS = (*MEASURES, MONTHLY_COST)


def print_scan(scan: FleetScan, output: str, *, show_all: bool) -> None:
    """Print the scan in the format that `--output` names."""
    results = [*scan.findings, *scan.other_results]
    if output == "json":
        print_json(
            {
                "summary": scan.total() | {"currency": scan.currency},
                "owners": scan.totals_by("owner"),
                "totals": scan.totals_by("cluster", "namespace", "kind"),
                "results": [result.as_json() for result in results],
                "errors": scan.errors,
            }
        )
        return

    if output == "csv":
        amounts = _CSV_AMOUNTS if scan.currency else MEASURES
        headings = (*_CSV_FIELDS, *_CSV_FIELDS_OF_A_FINDING, *amounts, "evidenceFor", "evidenceAgainst")
        print_csv(headings, (_csv_row(result, amounts) for result in results))
    elif output == "policy":
        from deadhead.features.expiry.scan.proposal import propose_policy

        print(propose_policy(scan.findings, scan.policy), end="")
    elif output == "html":
        from producers.cli.views.scan.page import render_page

        print(render_page(scan))
    elif results or not scan.errors:
        # A scan that has only errors prints no summary, because its zeros would pass for a clean cluster.
        print_tables(scan, show_all=show_all)
    note_errors(scan.errors)


def _csv_row(result: ScanResult, amounts: tuple[str, ...]) -> list[object]:
    return [
        *(getattr(result, name) for name in (*_CSV_FIELDS, *_CSV_FIELDS_OF_A_FINDING)),
        *(result.amounts.get(name) for name in amounts),
        "; ".join(result.evidence_for),
        "; ".join(result.evidence_against),
    ]
