"""What the policy would do now, by the rules and the protection that the chains use."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deadhead.errors import DeadheadError, InvalidInput
from deadhead.foresight import with_budgets
from deadhead.kube.cluster import Cluster
from deadhead.kube.fleet import Fleet
from deadhead.kube.objects import Obj
from deadhead.outcomes import Outcome, Result, Verdict, result_for
from deadhead.policy import Policy
from deadhead.surveys import Survey, surveys


def plan(policy: Policy, only: str | None = None) -> tuple[list[Result], list[str]]:
    fleet = Fleet(policy)
    clusters = [fleet[only]] if only else list(fleet.values())
    with ThreadPoolExecutor(8) as pool:
        plans = list(pool.map(lambda cluster: _plan_cluster(policy, fleet, cluster, len(clusters) == 1), clusters))
    errors = dict.fromkeys(error for _, each in plans for error in each)
    return with_budgets(policy, [result for each, _ in plans for result in each]), list(errors)


def foresee(survey: Survey, cluster: Cluster, obj: Obj, fleet: Fleet) -> tuple[Result, Verdict] | None:
    try:
        return survey.foresee(fleet, cluster, obj, time.time())
    except DeadheadError as error:
        return result_for(survey.action, cluster.name, obj, Outcome.FAILED, str(error)), Verdict(False, "", str(error))


def _plan_cluster(policy: Policy, fleet: Fleet, cluster: Cluster, alone: bool) -> tuple[list[Result], list[str]]:
    results: list[Result] = []
    errors: list[str] = []
    for survey in surveys(policy, cluster, errors):
        try:
            with ThreadPoolExecutor(16) as pool:
                # A shoot may wait for Kyma's answer; anything else is judged as it is listed.
                each = pool.map if survey.look_ahead else map
                for foreseen in each(partial(foresee, survey, cluster, fleet=fleet), survey.objects(cluster)):
                    results += foreseen[:1] if foreseen else ()
        except DeadheadError as error:
            if alone and isinstance(error, InvalidInput):
                raise
            errors.append(str(error))
    return results, errors
