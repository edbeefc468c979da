"""Works out what the policy would do, for `deadhead plan`. It writes nothing, and needs no worker.

A plan lists and judges objects by the same scopes, and decides by the same `Decider`, as the workers' chains do. So it
gives the verdicts that a real run would give. It does not see pauses or tripped breakers, which may still hold those.

A plan for a later time follows each object through the module `forecast`. `comparison` compares two policies.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.features import features_on, sweeps
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.membership import ProgressCallback, contact_problem, map_clusters
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.objects.cache import StoredClocks
from deadhead.operations.budgets import with_budget_notes, with_budget_notes_over_time
from deadhead.operations.forecast import ForecastClocks, ForecastDecider, Forecaster, Timespan
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision
from deadhead.safety.records import RecordSource
from deadhead.safety.scope import Scope
from deadhead.safety.wording import planned_result
from deadhead.schema.results import Outcome, Result, result_for

LOOK_AHEAD_THREADS = 16
"""How many objects are judged at once in a scope that asks another service about each, such as Kyma."""

_Answerer = Callable[[Obj], Decision | Result | None]


class PlanOutput(NamedTuple):
    """What a plan has found on one cluster or on several, for a command to print."""

    results: list[Result]
    errors: list[str]
    """Why the results are incomplete, if they are."""


def plan(
    snapshot: Snapshot,
    only: str | None = None,
    progress: ProgressCallback | None = None,
    ledger: Ledger | None = None,
    timespan: Timespan | None = None,
) -> PlanOutput:
    """Decide on every object of the clusters that `only` names or matches, or of all clusters if `only` is None.

    Without a ledger, every object's clock starts now. With a `timespan`, say what has become of each object at its end.
    """
    clusters = snapshot.select_clusters(only)
    decider = decider_for_a_plan(snapshot, ledger)

    def plan_one_cluster(cluster: Cluster) -> PlanOutput:
        clocks = StoredClocks(ledger, cluster.name) if ledger else Clocks()
        return plan_cluster(snapshot, decider, cluster, clocks, is_only_cluster=len(clusters) == 1, timespan=timespan)

    cluster_plans = map_clusters(clusters, plan_one_cluster, progress)
    results: list[Result] = []
    errors = list(snapshot.source_problems_for(only))
    errors += [team.describe_problem() for team in snapshot.policy.broken_teams.values()]
    for cluster_plan in cluster_plans:
        results += cluster_plan.results
        errors += cluster_plan.errors
    distinct_errors = list(dict.fromkeys(errors))
    if timespan:
        return PlanOutput(with_budget_notes_over_time(snapshot.policy, results, timespan.present), distinct_errors)
    return PlanOutput(with_budget_notes(snapshot.policy, results), distinct_errors)


def plan_cluster(
    snapshot: Snapshot,
    decider: ForecastDecider,
    cluster: Cluster,
    clocks: Clocks,
    *,
    is_only_cluster: bool,
    timespan: Timespan | None = None,
) -> PlanOutput:
    """Decide on every object of one cluster. A feature or a scope that fails adds an error, and the others go on."""
    results: list[Result] = []
    errors: list[str] = []

    @contextmanager
    def collecting_errors() -> Iterator[None]:
        try:
            yield
        except DeadheadError as error:
            # Bad input, such as a broken kubeconfig, fails the command, unless that would hide other clusters' plans.
            if is_only_cluster and isinstance(error, InvalidInput):
                raise
            errors.append(str(error))

    features = features_on(snapshot.policy, cluster.name)
    # Among several clusters, a quick probe keeps one that does not answer from holding up the rest.
    needs_a_probe = not is_only_cluster and sweeps(snapshot, cluster.name)
    if needs_a_probe and (problem := contact_problem(cluster)):
        return PlanOutput(results=[], errors=[problem])

    forecast_clocks = ForecastClocks(clocks)
    for feature in features:
        with collecting_errors(), ThreadPoolExecutor(LOOK_AHEAD_THREADS) as pool:
            for scope in feature.scopes_on(snapshot, cluster, errors, forecast_clocks if timespan else clocks):
                answer_for: _Answerer = partial(decide_or_report_error, scope, decider, cluster)
                if timespan:
                    forecaster = Forecaster(scope, decider, cluster, forecast_clocks)
                    answer_for = partial(_forecast_or_report_error, forecaster, timespan)
                with collecting_errors():
                    # If the list breaks off, the results so far are kept.
                    results.extend(_plan_scope(scope, answer_for, cluster, pool))
    return PlanOutput(results, errors)


def decider_for_a_plan(snapshot: Snapshot, ledger: Ledger | None) -> ForecastDecider:
    """Make a decider that goes by this host's system clock.

    Without a ledger, nothing counts as approved, and only the rejections that are written on objects are seen.
    """
    records = ledger.records() if ledger else RecordSource()
    return ForecastDecider(snapshot, records, time.time)


def decide_or_report_error(scope: Scope, decider: Decider, cluster: Cluster, obj: Obj) -> Decision | Result | None:
    """Decide on one object. Return None if no rule is about the object.

    An error is returned as a failed result, so that it hides no other object's result.
    """
    try:
        return scope.decide(decider, cluster, obj)
    except DeadheadError as error:
        return result_for(scope.action, cluster.name, obj, Outcome.FAILED, str(error))


def _forecast_or_report_error(forecaster: Forecaster, timespan: Timespan, obj: Obj) -> Result | None:
    """Do as `decide_or_report_error` does, for the end of a timespan."""
    cluster = forecaster.cluster
    present = cluster.cap_at_server_time(timespan.present)
    try:
        forecast = forecaster.follow(obj, Timespan(present, timespan.end))
    except DeadheadError as error:
        return result_for(forecaster.scope.action, cluster.name, obj, Outcome.FAILED, str(error))
    return forecast.result() if forecast else None


def _plan_scope(scope: Scope, answer_for: _Answerer, cluster: Cluster, pool: ThreadPoolExecutor) -> Iterator[Result]:
    """Yield a result for each object of the scope that a rule is about."""
    objects = scope.list_objects(cluster)
    # Looking ahead may wait for another service, so it runs on threads. Any other object is judged as it is listed.
    answers = pool.map(answer_for, objects) if scope.look_ahead else map(answer_for, objects)
    for answer in answers:
        if isinstance(answer, Decision):
            yield planned_result(answer)
        elif answer is not None:
            yield answer
