"""What the policy would do now, by the rules and the protection that the chains use."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from deadhead import backups
from deadhead.errors import DeadheadError, InvalidInput
from deadhead.kube.cluster import Cluster
from deadhead.kube.fleet import Fleet
from deadhead.kube.objects import Obj, describe_finalizers, terminating
from deadhead.kyma.landscape import Landscape
from deadhead.kyma.records import Deprovisioning
from deadhead.outcomes import Outcome, Result, Verdict, result_for
from deadhead.policy import Policy
from deadhead.protection import cascade_objection
from deadhead.surveys import Survey, surveys


def plan(policy: Policy, only: str | None = None) -> tuple[list[Result], list[str]]:
    fleet = Fleet(policy)
    clusters = [fleet[only]] if only else list(fleet.values())
    with ThreadPoolExecutor(8) as pool:
        plans = list(pool.map(lambda cluster: _plan_cluster(policy, fleet, cluster, len(clusters) == 1), clusters))
    errors = dict.fromkeys(error for _, each in plans for error in each)
    return [result for each, _ in plans for result in each], list(errors)


def foresee(survey: Survey, cluster: Cluster, obj: Obj, fleet: Fleet | None = None) -> tuple[Result, Verdict] | None:
    """None if the survey's rule is not about `obj`."""
    now = time.time()
    if not (verdict := survey.judge(obj, now)):
        return None
    if verdict.delete:
        verdict = cascade_objection(survey.policy, cluster, obj, now) or verdict
    if verdict.delete and survey.action == "shoot.retire" and not terminating(obj):
        try:
            verdict = _routed(Landscape(survey.policy, fleet or Fleet(survey.policy)), obj, verdict)
        except DeadheadError as error:
            unknown = Verdict(False, "kyma.lookup", str(error))
            return result_for(survey.action, cluster.name, obj, Outcome.FAILED, unknown.reason), unknown
    outcome, reason = Outcome.WOULD_DELETE if verdict.delete else Outcome.KEPT, verdict.reason
    if verdict.delete and terminating(obj) and not verdict.force:
        outcome, reason = Outcome.KEPT, f"already being deleted; {describe_finalizers(obj)}"
    elif verdict.delete and backups.is_secret(obj):
        reason += f" ({backups.SECRET_NOTICE})"
    return result_for(survey.action, cluster.name, obj, outcome, reason), verdict


def _routed(kyma: Landscape, shoot: Obj, verdict: Verdict) -> Verdict:
    found = kyma.route(shoot)
    if isinstance(found, Deprovisioning):
        return replace(verdict, reason=found.explain(verdict.reason))
    return found or verdict


def _plan_cluster(policy: Policy, fleet: Fleet, cluster: Cluster, alone: bool) -> tuple[list[Result], list[str]]:
    results: list[Result] = []
    errors: list[str] = []
    for survey in surveys(policy, cluster, errors):
        try:
            with ThreadPoolExecutor(16) as pool:
                # A shoot may wait for Kyma's answer; anything else is judged as it is listed.
                each = pool.map if survey.action == "shoot.retire" else map
                for foreseen in each(partial(foresee, survey, cluster, fleet=fleet), survey.objects(cluster)):
                    results += foreseen[:1] if foreseen else ()
        except DeadheadError as error:
            if alone and isinstance(error, InvalidInput):
                raise
            errors.append(str(error))
    return results, errors
