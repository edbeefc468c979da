"""The body of `deadhead apply` and `deadhead prune`.

Both choose the cluster that the Tanka environment is meant for, and store the manifests in Redis. Unless `--yes` is
given, a worker first does a dry run, and the user confirms that plan. The real request then names the orphans of the
plan by their UIDs, so that nothing is deleted which the user has not seen. An orphan is an object that has the
environment's label and is no longer among its manifests.

The chains answer with these keys in a report's `details`:

- `diff`: the changes that an apply would make.
- `asOf`: the number of the dry run. A request that quotes it is refused if other manifests have come in since.
- `searched`: set once the cluster has been searched for orphans.
- `refused`: set if the request as a whole was refused.
"""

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
from deadhead.kube.objects import Obj
from deadhead.operations.plan import decider_for_a_plan
from deadhead.schema.events import Event
from deadhead.schema.policy.environments import ApplyParams
from deadhead.schema.results import Outcome, Result
from producers.cli.app import Format
from producers.cli.fleet import load_snapshot, optional_ledger
from producers.cli.output import (
    DRY_RUN_MODE,
    NO_TERMINAL,
    ask_to_confirm,
    exit_with_results,
    make_console,
    note,
    note_errors,
    print_table,
)

if TYPE_CHECKING:
    from producers.cli.session import WorkReport

_APPLY = "environment.apply"
_PLACEHOLDER_DIGEST = "0" * 64
"""Stands in for the digest of stored manifests, in params that have to be valid and are never sent."""
_DIFF_COLOURS = {"+": "green", "-": "red"}
"""The colour of a line of a diff, by its first character."""


def run_request(
    action: str,
    source: Source,
    flags: Mapping[str, bool],
    cluster_name: str | None,
    *,
    dry_run: bool,
    yes: bool,
    timeout: float,
    output: Format,
) -> NoReturn:
    """Carry out `environment.apply` or `environment.prune`, print the results and exit.

    The `flags` that are set become params of the request.
    """
    snapshot = load_snapshot()
    cluster = snapshot.cluster(_choose_cluster(snapshot, action, source.environment, cluster_name))
    flags = {name: is_set for name, is_set in flags.items() if is_set}

    if action == PRUNE and dry_run and not Settings().redis_url:
        # This exits if it succeeds. If it fails, a worker tries again below, and reports a refusal in full.
        with suppress(DeadheadError):
            _plan_prune_in_process(snapshot, cluster, source, flags, output)

    # This brings in the Redis client, which the shortcut above can do without.
    from producers.cli.session import open_session

    with open_session(snapshot) as session, session.ledger.manifests.reserved(source.objects) as digest:
        params = {"manifests": digest, **flags}
        report = session.plan_confirm_send(
            Event(action=action, cluster=cluster.name, name=source.label, dry_run=dry_run, params=params),
            timeout,
            yes=yes,
            worth_sending=partial(_worth_sending, action),
            confirm=partial(_confirmed, action, cluster, output),
            params_from_plan=_params_from_plan,
        )

    if report.details.get("searched") and not report.errors:
        report.results += _results_for_vanished_orphans(_orphans(report.planned), report.results)
    _exit_with_report(report, output)


def _plan_prune_in_process(
    snapshot: Snapshot, cluster: Cluster, source: Source, flags: Mapping[str, bool], output: Format
) -> NoReturn:
    """Do the dry run of a prune in this process. Starting a Redis and a worker would take longer than the search."""
    policy = snapshot.policy
    params = ApplyParams.model_validate({"manifests": _PLACEHOLDER_DIGEST, **flags})
    with optional_ledger(policy) as ledger:
        decider = decider_for_a_plan(snapshot, ledger)
        results, errors = plan_prune(policy, decider, cluster, source.label, source.objects, params)
    if not policy.enforcing:
        note(DRY_RUN_MODE)
    exit_with_results(results, errors, output)


def _choose_cluster(snapshot: Snapshot, action: str, environment: Environment | None, requested: str | None) -> str:
    """Return the cluster that was requested, or the only one that the policy and the environment's spec both allow."""
    if requested:
        candidates = [requested]
    else:
        candidates = [name for name in snapshot.clusters if snapshot.policy.covers("environments", name)]

    # A spec that names its API server or its contexts rules out every other cluster, even a requested one.
    chosen = requested
    if environment and candidates and (environment.spec.api_server or environment.spec.context_names):
        matching = _clusters_matching_spec(snapshot, environment, candidates)
        chosen = matching[0] if len(matching) == 1 else None

    # An event knows whether the policy allows its action on a cluster, and fills in the cluster if only one is allowed.
    event = Event(action=action, name="any", params={"manifests": _PLACEHOLDER_DIGEST})
    event = event.model_copy(update={"cluster": chosen}).with_cluster(snapshot.policy)
    return str(event.cluster)


def _clusters_matching_spec(snapshot: Snapshot, environment: Environment, candidates: list[str]) -> list[str]:
    """Return the candidates that have the spec's API server or one of its contexts. Fail if there is none."""
    spec = environment.spec
    matching = []
    descriptions = []
    for name in candidates:
        cluster = snapshot.cluster(name)
        server = cluster.server()
        context = cluster.context()
        descriptions.append(f"{name} is {server} (context {context})")
        if spec.allows_cluster(server, context):
            matching.append(name)

    if not matching:
        wanted = without_credentials(spec.api_server or f"a context like {' or '.join(spec.context_names or ())}")
        raise InvalidInput(f"wrong cluster: {environment.name} is for {wanted}, but {'; '.join(descriptions)}")
    return matching


def _orphans(results: list[Result]) -> list[Result]:
    """Pick the results of a plan that are about objects to be pruned."""
    return [result for result in results if result.outcome is Outcome.WOULD_DELETE]


def _worth_sending(action: str, plan: "WorkReport") -> bool:
    """Tell whether the plan is sound, and leaves work for the real request."""
    was_cut_short = "asOf" not in plan.details
    # A result about the Environment itself stands for the request as a whole.
    has_failed = any(result.kind == "Environment" and result.outcome == Outcome.FAILED for result in plan.results)
    if was_cut_short or has_failed:
        return False
    return action == _APPLY or bool(_orphans(plan.results))


def _confirmed(action: str, cluster: Cluster, output: Format, plan: "WorkReport") -> bool:
    """Show the plan, and ask the user whether to go on. Without a terminal, exit with the plan as the result."""
    if not sys.stdin.isatty():
        plan.errors.append(NO_TERMINAL)
        _exit_with_report(plan, output, bad_usage=True)

    with redirect_stdout(sys.stderr):  # Standard output is for the results.
        _print_diff(plan)
        # Every row is shown, however many there are, because only what was shown may be deleted.
        rows = [(result.outcome, result.subject, result.reason) for result in plan.results]
        print_table(("PLAN", "OBJECT", "REASON"), rows)
    note_errors(plan.errors)

    work = []
    if action == _APPLY:
        work.append("apply this")
    if orphans := _orphans(plan.results):
        work.append(f"delete {counted(len(orphans), 'object')}")
    return ask_to_confirm(f"{' and '.join(work)} on {cluster.describe_target()}")


def _params_from_plan(plan: "WorkReport") -> Obj:
    """Limit the real request to the orphans of the plan, and to the manifests that were the latest then."""
    return {"uids": [orphan.uid for orphan in _orphans(plan.results)], "asOf": plan.details["asOf"]}


def _results_for_vanished_orphans(planned_orphans: list[Result], results: list[Result]) -> list[Result]:
    """Account for the objects that were in the plan, and were no longer orphans when the user had confirmed it."""
    reported_uids = {result.uid for result in results}
    reported_names = {(result.kind, result.namespace, result.name) for result in results}

    vanished = []
    for orphan in planned_orphans:
        if orphan.uid in reported_uids:
            continue
        if (orphan.kind, orphan.namespace, orphan.name) in reported_names:
            update = {"outcome": Outcome.REPLACED, "reason": "another object has its name now"}
        else:
            update = {"outcome": Outcome.GONE, "reason": "it has left the cluster or the environment since the plan"}
        vanished.append(orphan.model_copy(update=update))
    return vanished


def _print_diff(report: "WorkReport") -> None:
    console = make_console()
    for change in report.details.get("diff", ()):
        console.print(Text(printable(change["object"]), "bold"), soft_wrap=True)
        lines = (Text(printable(line), _DIFF_COLOURS.get(line[0], "")) for line in change["lines"])
        console.print(Text("\n").join(lines), end="\n\n", soft_wrap=True)


def _exit_with_report(report: "WorkReport", output: Format, *, bad_usage: bool = False) -> NoReturn:
    """Print the diff and the results, and exit. Bad usage and a refused request exit with 2, like other bad input."""
    if output is Format.TABLE:
        _print_diff(report)

    extra_json = {"diff": report.details["diff"]} if "diff" in report.details else {}
    try:
        exit_with_results(report.results, report.errors, output, **extra_json)
    except typer.Exit:
        if bad_usage or "refused" in report.details:
            raise typer.Exit(2) from None
        raise
