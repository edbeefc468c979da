"""Scans the fleet, and shows what was found."""

import threading
from collections import Counter
from collections.abc import Callable

import yaml

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.text import amount, counted
from deadhead.features.expiry.scan import DANGLING, UNUSED, Scan, scan
from deadhead.features.expiry.scan.proposal import PREFACE, proposal
from deadhead.fleet.membership import across, contact_problem
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Obj
from deadhead.schema.fields import Namespace, Strict, validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, Result
from producers.cli.fleet import load_snapshot, note_absent, progress
from producers.cli.output import note, print_csv, print_json, print_table

IN_MEMORY_AT_ONCE = 4
TOTALS_SHOWN, ROWS_PER_RULE = 30, 10
_COLUMNS = ("cluster", "namespace", "kind", "name", "outcome", "rule", "due", "reason")


class _Arguments(Strict):
    namespace: Namespace | None


def scan_fleet(only: str | None, namespace: str | None) -> tuple[list[Scan], Policy]:
    validate(_Arguments, {"namespace": namespace}, "arguments")
    note_absent(snapshot := load_snapshot(), only)
    clusters, turn = snapshot.chosen(only), threading.Semaphore(IN_MEMORY_AT_ONCE)

    def one(cluster: Cluster, show_kinds: Callable[[int, int], None] = lambda *_: None) -> Scan:
        try:
            if len(clusters) > 1 and (problem := contact_problem(cluster)):
                return Scan(errors=[problem])
            with turn:
                return scan(cluster, snapshot.policy, namespace, show_kinds)
        except DeadheadError as error:
            if len(clusters) == 1 and isinstance(error, InvalidInput):
                raise
            return Scan(errors=[str(error)])

    with progress("Scanning", "kinds" if len(clusters) == 1 else "clusters") as show_progress:
        scans = [one(clusters[0], show_progress)] if len(clusters) == 1 else across(clusters, one, show_progress)
    if namespace and len(clusters) == 1 and not (scans[0].errors or clusters[0].get(NAMESPACE, None, namespace)):
        raise InvalidInput(f"cluster {clusters[0].name} has no namespace {namespace}")
    return [*scans, Scan(errors=snapshot.gaps(only))], snapshot.policy


def show(scans: list[Scan], policy: Policy, form: str) -> int:
    """Returns the exit status: 1 if something could not be seen."""
    results, errors = [each for one in scans for each in one.results], [each for one in scans for each in one.errors]
    totals = sorted((row for one in scans for row in one.totals.rows()), key=lambda row: -row["objects"])
    if form == "json":
        print_json({"totals": totals, "results": [each.model_dump() for each in results], "errors": errors})
    elif form == "csv":
        print_csv(_COLUMNS, ([getattr(each, column) for column in _COLUMNS] for each in results))
    elif form == "policy":
        print(PREFACE + yaml.safe_dump(proposal(results, policy), sort_keys=False, default_flow_style=None), end="")
    elif results or not errors:  # Or its zeros would pass for a clean cluster.
        _print_tables(totals, results)
    for error in errors if form != "json" else ():
        note(f"deadhead: {error}")
    return int(bool(errors))


def _print_tables(totals: list[Obj], results: list[Result]) -> None:
    if totals:
        print_table(
            ("CLUSTER", "NAMESPACE", "KIND", "OBJECTS", "STORAGE", "CPU", "MEMORY"), map(_total, totals[:TOTALS_SHOWN])
        )
        print(f"… and {len(totals) - TOTALS_SHOWN:,} more\n" if len(totals) > TOTALS_SHOWN else "")
    found = [each for each in results if each.outcome is Outcome.WOULD_DELETE]
    loose, later = (
        [each for each in results if each.rule == DANGLING],
        [each for each in results if each.due and each.outcome is Outcome.KEPT],
    )
    seen, rows = Counter[tuple[str | None, str]](), []
    for each in (*found, *loose):
        seen[each.rule, each.kind] += 1
        if seen[each.rule, each.kind] <= ROWS_PER_RULE:
            rows.append((each.rule, each.cluster, each.subject, _evidence(each)))
    if rows:
        print_table(("RULE", "CLUSTER", "OBJECT", "EVIDENCE"), rows)
        print()
    others = [each for each in results if each.rule == UNUSED and each.outcome is Outcome.KEPT]
    used = sum(each.reason.startswith("used") for each in others)
    print(f"{counted(len(found), 'object')} could go now, and {len(later):,} more once old enough.")
    print(f"Dangling: {len(loose):,}.")
    print(f"The other ConfigMaps, Secrets, claims and accounts: {used:,} used, {len(others) - used:,} unknown.")
    print("Nothing was written. `-o json` lists all with their evidence, and `-o policy` prints a policy for them.")


def _evidence(result: Result) -> str:
    return result.reason.partition("; ")[2] if result.rule == UNUSED else result.reason.removeprefix("dangling: ")


def _total(row: Obj) -> tuple[object, ...]:
    cpu = f"{row['cpuMillicores'] / 1000:g}" if row["cpuMillicores"] else ""
    return (
        row["cluster"],
        row["namespace"],
        row["kind"],
        f"{row['objects']:,}",
        row["storageBytes"] and amount(row["storageBytes"]),
        cpu,
        row["memoryBytes"] and amount(row["memoryBytes"]),
    )
