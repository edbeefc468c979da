"""Says what would happen to an object. `plan`, `explain`, a dry run and the guard all ask here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from deadhead.base.times import format_duration
from deadhead.fleet import backups
from deadhead.fleet.dependents import Cascade, Dependents
from deadhead.fleet.owners import approval_command, known_owner
from deadhead.fleet.protection import protected
from deadhead.kube.objects import Obj, describe_finalizers, terminating
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, Result, Verdict, result_for


class Foresight(NamedTuple):
    result: Result
    verdict: Verdict
    """Once protection has had its say."""
    cascade: Cascade = Cascade()


def foresee(policy: Policy, action: str, dependents: Dependents, obj: Obj, verdict: Verdict, now: float) -> Foresight:
    owner = verdict.owner or known_owner(policy, dependents.cluster, obj)
    verdict = dependents.unless_rejected(
        obj, (verdict.delete and protected(verdict, policy, action, obj, now)) or verdict
    )
    cascade = dependents.of(obj, policy, now) if verdict.delete else Cascade()
    verdict = cascade.objection or verdict
    outcome, reason, shown = Outcome.KEPT, verdict.reason, verdict
    if verdict.delete and terminating(obj) and not verdict.force:
        reason = f"already being deleted; {describe_finalizers(obj)}"
    elif verdict.delete:
        outcome = Outcome.WOULD_DELETE
        reason += (f" ({backups.SECRET_NOTICE})" if backups.is_secret(obj) else "") + str(cascade)
        first = filter(None, (verdict.approval and f"it waits for `{approval_command(obj)}`", verdict.first))
        reason += "".join(f"; {'then' if place else 'first'} {each}" for place, each in enumerate(first))
        if closed := policy.closed(dependents.cluster.name, ACTIONS[action].section, verdict.rule, now):
            outcome, reason, shown = Outcome.HELD, f"{reason}; {closed.reason}", replace(verdict, deadline=closed.opens)
    result = result_for(action, dependents.cluster.name, obj, outcome, reason, cascade.counts, shown, owner)
    return Foresight(result, verdict, cascade)


def with_budgets(policy: Policy, results: Sequence[Result]) -> list[Result]:
    """Where more would be deleted than a budget allows, each of those results says so."""
    budgets = [
        each.outcome is Outcome.WOULD_DELETE and {"Shoot": "shoots", "Pod": "pods"}.get(each.kind, "objects")
        for each in results
    ]
    counts, per = Counter(budgets), format_duration(policy.budget.per)
    by_cluster = Counter(zip(budgets, (each.cluster for each in results), strict=True))
    by_rule = Counter(each.rule for each, budget in zip(results, budgets, strict=True) if budget)

    def noted(result: Result, budget: str) -> Result:
        limit, count, whose = getattr(policy.budget, budget), counts[budget], "the"
        if (own := getattr(policy.budget.per_cluster, budget)) is not None and by_cluster[budget, result.cluster] > own:
            limit, count, whose = own, by_cluster[budget, result.cluster], "its cluster's"
        rule = policy.rule_named(result.rule or "")
        if rule and (own := rule.limit(budget)) is not None and by_rule[result.rule] > own:
            limit, count, whose = own, by_rule[result.rule], "its rule's"
        if count <= limit:
            return result
        note = f"{whose} {budget} budget lets {limit:,} of these {count:,} go in {per}, and holds the rest"
        return result.model_copy(update={"reason": f"{result.reason}; {note}"})

    return [noted(each, budget) if budget else each for each, budget in zip(results, budgets, strict=True)]
