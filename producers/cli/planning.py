"""Runs `deadhead plan`: loads the policies and the fleet, asks for the plan or the comparison, and prints that."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.base.times import DAY, format_time, parse_duration, parse_time
from deadhead.fleet.snapshot import Snapshot
from deadhead.operations.comparison import compare
from deadhead.operations.forecast import Timespan
from deadhead.operations.plan import plan
from deadhead.operations.plan_savings import total_of_plan
from deadhead.schema.fields import LATEST_TIME
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.results import Result, exit_status
from deadhead.schema.savings import SavingsTotal
from producers.cli.app import PlanFormat
from producers.cli.fleet import load_snapshot, note_absent_clusters, note_hidden_secrets, optional_ledger, progress
from producers.cli.output import note, note_errors, print_json, print_results
from producers.cli.views.plan_comments import comparison_comment, plan_comment
from producers.cli.views.plans import describe_total, print_comparison

LATEST_FORECAST = LATEST_TIME - 200 * 365 * DAY
"""A forecast adds a rule's durations and a year to its time, and the sum must still be a date."""
JUST_NOW = 5
"""A time up to this many seconds ago means the present. It may have come from `date`, just before the command."""


class _Remarks(list[str]):
    """The notes that a plan has printed on standard error. A comment repeats them, as its readers see no log."""

    def note(self, remark: str) -> None:
        if remark not in self:
            note(remark)
            self.append(remark)


def show_plan(cluster: str | None, selector: str | None, at_text: str | None, output: PlanFormat) -> NoReturn:
    """Print what the policy would do now, or will have done by a time, and exit with the status that this calls for."""
    present = time.time()
    at = _parse_at(at_text, present)
    remarks = _Remarks()
    snapshot = load_snapshot(selector=selector, only_reads=True)
    note_absent_clusters(snapshot, cluster, remarks.note)
    timespan = Timespan(present, at) if at else None
    with optional_ledger(snapshot.policy, note=remarks.note) as ledger, progress("Planning") as show_progress:
        results, errors = plan(snapshot, cluster, show_progress, ledger, timespan)
    note_hidden_secrets(snapshot, remarks.note)
    total = total_of_plan(snapshot, results)

    if output is PlanFormat.JSON:
        dumped = [result.model_dump() for result in results]
        print_json({"results": dumped, "totals": _totals_json(total), "errors": errors, **_time_key(at)})
    elif output is PlanFormat.MARKDOWN:
        print(plan_comment(results, total, errors, at, remarks))
        note_errors(errors)
    else:
        _note_assumptions(at)
        print_results(results, errors, with_due=bool(at), totals=describe_total(total))
        if not (at or errors):
            _note_rules_without_results(snapshot, cluster, results)
    raise typer.Exit(exit_status(results, errors))


def show_comparison(
    old_file: Path, cluster: str | None, selector: str | None, at_text: str | None, output: PlanFormat
) -> NoReturn:
    """Print how the policy differs from the one in `old_file`, and exit with the status that this calls for."""
    present = time.time()
    at = _parse_at(at_text, present)
    remarks = _Remarks()
    old_policy = load_policy(old_file)
    new = load_snapshot(selector=selector, only_reads=True)
    old = _snapshot_beside(new, old_policy)
    for snapshot in (new, old):
        note_absent_clusters(snapshot, cluster, remarks.note)
    with optional_ledger(new.policy, old.policy, note=remarks.note) as ledger, progress("Comparing") as show_progress:
        comparison = compare(old, new, present, at, cluster, show_progress, ledger)
    note_hidden_secrets(new, remarks.note)
    savings = comparison.savings(new)

    if output is PlanFormat.JSON:
        print_json(
            {
                "results": [result.model_dump() for result in comparison.results],
                "blocked": [result.model_dump() for result in comparison.blocked],
                "safeguards": [change._asdict() for change in comparison.safeguards],
                "totals": _totals_json(savings.gained) | {"noLongerFreed": savings.lost.priced_freed()},
                "errors": comparison.errors,
                **_time_key(at),
            }
        )
    elif output is PlanFormat.MARKDOWN:
        print(comparison_comment(comparison, savings, old_file.name, at, remarks))
        note_errors(comparison.errors)
    else:
        _note_assumptions(at)
        print_comparison(comparison, savings)
    raise typer.Exit(exit_status([*comparison.results, *comparison.blocked], comparison.errors))


def _parse_at(text: str | None, present: float) -> float | None:
    """Turn the value of `--at` into a time. Refuse one in the past, of which the clusters keep no record."""
    if text is None:
        return None
    forms = "give a duration from now, such as +14d, or a time, such as 2030-01-31T18:00:00Z"
    if text.strip().startswith("+"):
        try:
            return present + parse_duration(text.strip().removeprefix("+"))
        except InvalidInput as error:
            raise InvalidInput(f"--at: {error}") from None

    at = parse_time(text)
    if at is None or at > LATEST_FORECAST:
        raise InvalidInput(f"--at: {text!r:.60} is not a time to plan for: {forms}")
    if at < present - JUST_NOW:
        raise InvalidInput(f"--at: {text!r:.60} is in the past, and a plan looks only ahead: {forms}")
    return max(at, present)


def _snapshot_beside(new: Snapshot, old_policy: Policy) -> Snapshot:
    """Return the old policy's snapshot. If it has the same fleet, share that, so that no cluster joins in between."""
    has_the_same_clusters = old_policy.named_clusters == new.policy.named_clusters
    if has_the_same_clusters and old_policy.discover == new.policy.discover:
        return replace(new, policy=old_policy)
    return replace(load_snapshot(old_policy, only_reads=True), selector=new.selector)


def _totals_json(total: SavingsTotal) -> dict[str, object]:
    return {"freed": total.priced_freed(), "retained": total.disks_json(), "currency": total.currency}


def _time_key(at: float | None) -> dict[str, str]:
    return {"at": format_time(at)} if at else {}


def _note_rules_without_results(snapshot: Snapshot, only: str | None, results: list[Result]) -> None:
    """Name the rules that nothing in the plan comes from, as a misspelt namespace or selector shows in no other way."""
    deciding = {result.rule for result in results}
    clusters = snapshot.select_clusters(only)
    rules = {rule.name: rule for cluster in clusters for rule in snapshot.policy.rules_on(cluster.name)}
    names = [name for name in rules if name not in deciding]
    if not names:
        return
    # A rule may also match objects that another rule or a protection decides, or that are among its newest.
    may_have_matched = results or any(rules[name].keep_newest for name in names)
    finding = "No result comes from" if may_have_matched else "No object has matched"
    subject = "the rule" if len(names) == 1 else "the rules"
    note(f"{finding} {subject} {shorten(', '.join(names), 300)}. `deadhead explain KIND/NAME` says why for one object.")


def _note_assumptions(at: float | None) -> None:
    if at:
        note(f"As of {format_time(at)}, if the clusters stay as they are and nobody approves or postpones anything.")
