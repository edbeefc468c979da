"""What apply and prune share: the right cluster, the plan, the question, and then the request itself."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any, NoReturn

import typer
from rich.text import Text

from deadhead.errors import InvalidInput
from deadhead.events import Event
from deadhead.kube.cluster import Cluster
from deadhead.kube.fleet import Fleet
from deadhead.outcomes import Outcome, Result
from deadhead.policy import Policy, load_policy
from deadhead.tanka.environment import Environment
from deadhead.tanka.sources import Source
from deadhead.text import counted, printable, without_credentials
from producers.cli.app import Format
from producers.cli.output import (
    DRY_RUN_MODE,
    NO_TERMINAL,
    NOT_CONFIRMED,
    agrees,
    console,
    finish,
    note,
    object_name,
    print_table,
)
from producers.cli.session import Report, open_session

_DIFF_COLOURS = {"+": "green", "-": "red"}


def carry_out(
    action: str,
    source: Source,
    flags: Mapping[str, bool],
    cluster: str | None,
    *,
    dry_run: bool,
    yes: bool,
    timeout: float,
    output: Format,
) -> NoReturn:
    policy = load_policy()
    cluster = _cluster_for(policy, action, source.environment, cluster)
    with open_session(policy) as session:
        params = {"manifests": session.ledger.shelves.manifests.put(source.objects)}

        def send(dry_run: bool, **more: Any) -> Report:
            given = params | {flag: True for flag in flags if flags[flag]} | more
            event = Event(action=action, cluster=cluster, name=source.label, dry_run=dry_run, params=given)
            return session.run([event], timeout)

        if yes and policy.enforcing and not dry_run:
            _finish(send(False), output)
        plan = send(True)
        if not policy.enforcing:
            note(DRY_RUN_MODE)
        doomed = [each for each in plan.results if each.outcome is Outcome.WOULD_DELETE]
        idle = action == "environment.prune" and not doomed
        # A plan that was cut short has no `asOf`.
        if dry_run or not policy.enforcing or idle or "asOf" not in plan.details or _has_failed(plan):
            _finish(plan, output)
        if not sys.stdin.isatty():
            plan.errors.append(NO_TERMINAL)
            _finish(plan, output, bad_usage=True)
        if not _confirmed(plan, action, len(doomed), session.fleet[cluster]):
            _finish(Report(errors=[NOT_CONFIRMED]), output)
        report = send(False, uids=[each.uid for each in doomed], asOf=plan.details["asOf"])
    if report.details.get("searched") and not report.errors:
        report.results += _vanished(doomed, report.results)
    _finish(report, output)


def _cluster_for(policy: Policy, action: str, environment: Environment | None, asked: str | None) -> str:
    """The cluster that was asked for, or the only one that the policy and the environment's spec both allow."""
    spec = environment.spec if environment else None
    candidates = [asked] if asked else policy.clusters_of("environments")
    probe = Event(action=action, name="any", params={"manifests": "0" * 64})
    if environment and spec and (spec.api_server or spec.context_names) and candidates:
        fleet = Fleet(policy)
        places = {name: _place(fleet[name]) for name in candidates}
        if not (matching := [name for name in candidates if spec.names(*places[name])]):
            wanted = without_credentials(spec.api_server or f"a context like {' or '.join(spec.context_names or ())}")
            found = "; ".join(f"{name} is {server} (context {context})" for name, (server, context) in places.items())
            raise InvalidInput(f"wrong cluster: {environment.name} is for {wanted}, but {found}")
        asked = matching[0] if len(matching) == 1 else None
    return str(probe.model_copy(update={"cluster": asked}).placed(policy).cluster)


def _place(cluster: Cluster) -> tuple[str, str | None]:
    return cluster.server(), cluster.context()


def _has_failed(report: Report) -> bool:
    """Whether the request as a whole has, and not just one of its objects."""
    return any((each.kind, each.outcome) == ("Environment", Outcome.FAILED) for each in report.results)


def _confirmed(plan: Report, action: str, deletions: int, cluster: Cluster) -> bool:
    with redirect_stdout(sys.stderr):  # Standard output is for the results.
        _print_diff(plan)
        # Every row, however many: only what was shown may be deleted.
        rows = [(each.outcome, object_name(each.kind, each.namespace, each.name), each.reason) for each in plan.results]
        print_table(("PLAN", "OBJECT", "REASON"), rows)
    for error in plan.errors:
        note(f"deadhead: {error}")
    server, context = _place(cluster)
    work = ["apply this"] if action == "environment.apply" else []
    work += [f"delete {counted(deletions, 'object')}"] if deletions else []
    return agrees(f"{' and '.join(work)} on cluster {cluster.name} ({server}, context {context})")


def _vanished(doomed: list[Result], results: list[Result]) -> list[Result]:
    """What was in the plan, and was no longer an orphan when the answer came."""
    seen = {each.uid for each in results}
    names = {(each.kind, each.namespace, each.name) for each in results}
    return [
        each.model_copy(
            update={"outcome": Outcome.REPLACED, "reason": "another object has its name now"}
            if (each.kind, each.namespace, each.name) in names
            else {"outcome": Outcome.GONE, "reason": "it has left the cluster or the environment since the plan"}
        )
        for each in doomed
        if each.uid not in seen
    ]


def _print_diff(report: Report) -> None:
    out = console()
    for change in report.details.get("diff", ()):
        out.print(Text(printable(change["object"]), "bold"), soft_wrap=True)
        lines = (Text(printable(line), _DIFF_COLOURS.get(line[0], "")) for line in change["lines"])
        out.print(Text("\n").join(lines), end="\n\n", soft_wrap=True)


def _finish(report: Report, output: Format, *, bad_usage: bool = False) -> NoReturn:
    if output is Format.TABLE:
        _print_diff(report)
    try:
        finish(report.results, report.errors, output, **{k: v for k, v in report.details.items() if k == "diff"})
    except typer.Exit as ending:
        raise typer.Exit(2 if bad_usage or "refused" in report.details else ending.exit_code) from None
