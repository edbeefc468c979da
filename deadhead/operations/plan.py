"""What the policy would do now, by the scopes that the chains use."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.features import features_on, sweeps
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.objects.cache import StoredClocks
from deadhead.operations.budgets import with_budgets
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision
from deadhead.safety.records import Records
from deadhead.safety.scope import Scope
from deadhead.safety.wording import foreseen_result
from deadhead.schema.results import Outcome, Result, result_for


def decider_for_a_plan(snapshot: Snapshot, ledger: Ledger | None) -> Decider:
    """Without a ledger, nothing counts as approved, and only the rejections that are written on objects are seen."""
    return Decider(snapshot, ledger.records() if ledger else Records(), time.time)


def plan(
    snapshot: Snapshot, only: str | None = None, progress: Progress | None = None, ledger: Ledger | None = None
) -> tuple[list[Result], list[str]]:
    """Decide on every object of the chosen clusters. Without a ledger, every clock starts now."""
    clusters, decider = snapshot.chosen(only), decider_for_a_plan(snapshot, ledger)

    def plan_one(cluster: Cluster) -> tuple[list[Result], list[str]]:
        clocks = StoredClocks(ledger, cluster.name) if ledger else Clocks()
        return plan_cluster(snapshot, decider, cluster, len(clusters) == 1, clocks)

    plans = across(clusters, plan_one, progress)
    errors = dict.fromkeys([*snapshot.gaps(only), *(error for _, each in plans for error in each)])
    return with_budgets(snapshot.policy, [result for each, _ in plans for result in each]), list(errors)


def decided(scope: Scope, decider: Decider, cluster: Cluster, obj: Obj) -> Decision | Result | None:
    """Decide on one object. An error becomes its own result, so that it hides no other object's."""
    try:
        return scope.decide(decider, cluster, obj)
    except DeadheadError as error:
        return result_for(scope.action, cluster.name, obj, Outcome.FAILED, str(error))


def plan_cluster(
    snapshot: Snapshot, decider: Decider, cluster: Cluster, alone: bool, clocks: Clocks
) -> tuple[list[Result], list[str]]:
    results: list[Result] = []
    errors: list[str] = []

    @contextmanager
    def noting_errors() -> Iterator[None]:
        try:
            yield
        except DeadheadError as error:
            if alone and isinstance(error, InvalidInput):
                raise
            errors.append(str(error))

    features = features_on(snapshot.policy, cluster.name)
    if not alone and sweeps(snapshot, cluster.name) and (problem := contact_problem(cluster)):
        return [], [problem]
    for feature in features:
        with noting_errors(), ThreadPoolExecutor(16) as pool:
            for scope in feature.scopes_on(snapshot, cluster, errors, clocks):
                with noting_errors():
                    # Looking ahead may wait for another service. Anything else is judged as it is listed.
                    each = pool.map if scope.look_ahead else map
                    for found in filter(None, each(partial(decided, scope, decider, cluster), scope.objects(cluster))):
                        results.append(foreseen_result(found) if isinstance(found, Decision) else found)
    return results, errors
