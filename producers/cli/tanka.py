"""What apply and prune share: the right cluster, the plan, the question, and then the request itself."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import typer
from rich.text import Text

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.settings import Settings
from deadhead.base.text import counted, printable, without_credentials
from deadhead.features.tanka.environment import Environment
from deadhead.features.tanka.pruning import PRUNE, plan_prune
from deadhead.features.tanka.sources import Source
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.operations.plan import decider_for_a_plan
from deadhead.schema.events import Event
from deadhead.schema.policy.environments import ApplyParams
from deadhead.schema.results import Outcome, Result
from producers.cli.app import Format
from producers.cli.fleet import ledger_at_hand, load_snapshot
from producers.cli.output import DRY_RUN_MODE, NO_TERMINAL, agrees, console, finish, note, print_table

if TYPE_CHECKING:
    from producers.cli.session import Report

_ANY_DIGEST = "0" * 64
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
    snapshot = load_snapshot()
    target = snapshot.cluster(_cluster_for(snapshot, action, source.environment, cluster))
    flags = {name: value for name, value in flags.items() if value}
    if action == PRUNE and dry_run and not Settings().redis_url:
        with suppress(DeadheadError):  # A worker tries again, and reports a refusal in full.
            _plan_here(snapshot, target, source, flags, output)
    from producers.cli.session import open_session

    with open_session(snapshot) as session, session.ledger.blobs.manifests.reserved(source.objects) as digest:
        params = {"manifests": digest, **flags}
        report = session.plan_confirm_send(
            Event(action=action, cluster=target.name, name=source.label, dry_run=dry_run, params=params),
            timeout,
            yes=yes,
            worth_sending=partial(_worth_sending, action),
            confirm=partial(_confirmed, action, target, output),
            bind=lambda plan: {"uids": [each.uid for each in _orphans(plan.results)], "asOf": plan.details["asOf"]},
        )
    if report.details.get("searched") and not report.errors:
        report.results += _vanished(_orphans(report.planned), report.results)
    _finish(report, output)


def _plan_here(
    snapshot: Snapshot, cluster: Cluster, source: Source, flags: Mapping[str, bool], output: Format
) -> NoReturn:
    """Starting a Redis and a worker would take longer than the search."""
    policy, options = snapshot.policy, ApplyParams.model_validate({"manifests": _ANY_DIGEST, **flags})
    with ledger_at_hand(policy) as ledger:
        decider = decider_for_a_plan(snapshot, ledger)
        results, errors = plan_prune(policy, decider, cluster, source.label, source.objects, options)
    if not policy.enforcing:
        note(DRY_RUN_MODE)
    finish(results, errors, output)


def _cluster_for(snapshot: Snapshot, action: str, environment: Environment | None, asked: str | None) -> str:
    """The cluster that was asked for, or the only one that the policy and the environment's spec both allow."""
    spec = environment.spec if environment else None
    candidates = (
        [asked] if asked else [each for each in snapshot.clusters if snapshot.policy.covers("environments", each)]
    )
    probe = Event(action=action, name="any", params={"manifests": _ANY_DIGEST})
    if environment and spec and (spec.api_server or spec.context_names) and candidates:
        places = {each.name: (each.server(), each.context()) for each in map(snapshot.cluster, candidates)}
        if not (matching := [name for name in candidates if spec.names(*places[name])]):
            wanted = without_credentials(spec.api_server or f"a context like {' or '.join(spec.context_names or ())}")
            found = "; ".join(f"{name} is {server} (context {context})" for name, (server, context) in places.items())
            raise InvalidInput(f"wrong cluster: {environment.name} is for {wanted}, but {found}")
        asked = matching[0] if len(matching) == 1 else None
    return str(probe.model_copy(update={"cluster": asked}).with_cluster(snapshot.policy).cluster)


def _orphans(results: list[Result]) -> list[Result]:
    return [each for each in results if each.outcome is Outcome.WOULD_DELETE]


def _worth_sending(action: str, plan: "Report") -> bool:
    """Not if the plan was cut short, and so has no `asOf`, or if the request as a whole has failed."""
    failed = any((each.kind, each.outcome) == ("Environment", Outcome.FAILED) for each in plan.results)
    return "asOf" in plan.details and not failed and (action == "environment.apply" or bool(_orphans(plan.results)))


def _confirmed(action: str, cluster: Cluster, output: Format, plan: "Report") -> bool:
    if not sys.stdin.isatty():  # Then the plan is the result.
        plan.errors.append(NO_TERMINAL)
        _finish(plan, output, bad_usage=True)
    with redirect_stdout(sys.stderr):  # Standard output is for the results.
        _print_diff(plan)
        # Every row, however many: only what was shown may be deleted.
        print_table(("PLAN", "OBJECT", "REASON"), [(each.outcome, each.subject, each.reason) for each in plan.results])
    for error in plan.errors:
        note(f"deadhead: {error}")
    deletions = len(_orphans(plan.results))
    work = ["apply this"] if action == "environment.apply" else []
    work += [f"delete {counted(deletions, 'object')}"] if deletions else []
    return agrees(f"{' and '.join(work)} on {cluster.whereabouts()}")


def _vanished(orphans: list[Result], results: list[Result]) -> list[Result]:
    """What was in the plan, and was no longer an orphan when the answer came."""
    seen = {each.uid for each in results}
    names = {(each.kind, each.namespace, each.name) for each in results}
    return [
        each.model_copy(
            update={"outcome": Outcome.REPLACED, "reason": "another object has its name now"}
            if (each.kind, each.namespace, each.name) in names
            else {"outcome": Outcome.GONE, "reason": "it has left the cluster or the environment since the plan"}
        )
        for each in orphans
        if each.uid not in seen
    ]


def _print_diff(report: "Report") -> None:
    out = console()
    for change in report.details.get("diff", ()):
        out.print(Text(printable(change["object"]), "bold"), soft_wrap=True)
        lines = (Text(printable(line), _DIFF_COLOURS.get(line[0], "")) for line in change["lines"])
        out.print(Text("\n").join(lines), end="\n\n", soft_wrap=True)


def _finish(report: "Report", output: Format, *, bad_usage: bool = False) -> NoReturn:
    if output is Format.TABLE:
        _print_diff(report)
    try:
        finish(report.results, report.errors, output, **{k: v for k, v in report.details.items() if k == "diff"})
    except typer.Exit as ending:
        raise typer.Exit(2 if bad_usage or "refused" in report.details else ending.exit_code) from None
