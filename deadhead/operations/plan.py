"""What the policy would do now, by the scopes that the chains use."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.features import features_on, sweeps
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.dependents import Dependents
from deadhead.fleet.foresight import Foresight, with_budgets
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.scope import Scope
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.clocks import StoredClocks
from deadhead.schema.results import Outcome, Result, Verdict, result_for


def plan(
    snapshot: Snapshot, only: str | None = None, progress: Progress | None = None, ledger: Ledger | None = None
) -> tuple[list[Result], list[str]]:
    """Without a ledger, every clock starts now and nothing is rejected."""
    clusters, rejected = snapshot.chosen(only), ledger.rejections.reasons() if ledger else {}

    def clocks(name: str) -> Clocks:
        return StoredClocks(ledger.store, name, writing=False, sweeping=True) if ledger else Clocks()

    plans = across(
        clusters,
        lambda cluster: plan_cluster(snapshot, cluster, len(clusters) == 1, clocks(cluster.name), rejected),
        progress,
    )
    errors = dict.fromkeys([*snapshot.gaps(only), *(error for _, each in plans for error in each)])
    return with_budgets(snapshot.policy, [result for each, _ in plans for result in each]), list(errors)


def foreseen(scope: Scope, dependents: Dependents, now: Callable[[], float], obj: Obj) -> Foresight | None:
    """One object's trouble is its own result, and hides no other's."""
    try:
        return scope.foresee(dependents, obj, dependents.cluster.passed(now()))
    except DeadheadError as error:
        result = result_for(scope.action, dependents.cluster.name, obj, Outcome.FAILED, str(error))
        return Foresight(result, Verdict(False, "", str(error)))


def plan_cluster(
    snapshot: Snapshot, cluster: Cluster, alone: bool, clocks: Clocks, rejected: Mapping[str, str]
) -> tuple[list[Result], list[str]]:
    results: list[Result] = []
    errors: list[str] = []
    dependents = Dependents(cluster, rejected.get)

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
                    for found in each(partial(foreseen, scope, dependents, time.time), scope.objects(cluster)):
                        results += [found.result] if found else []
    return results, errors
