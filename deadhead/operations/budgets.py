"""Says in a plan where more would be deleted than a budget allows."""

from collections import Counter
from collections.abc import Sequence

from deadhead.base.times import format_duration
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, Result


def with_budgets(policy: Policy, results: Sequence[Result]) -> list[Result]:
    """Add a note to each deletion that is one of more than its budget lets go in one window."""
    going = [result for result in results if result.outcome is Outcome.WOULD_DELETE]
    by_budget = Counter(_budget(result) for result in going)
    by_cluster = Counter((_budget(result), result.cluster) for result in going)
    by_rule = Counter(result.rule for result in going)

    def noted(result: Result) -> Result:
        budget, rule = _budget(result), policy.rule_named(result.rule or "")
        narrowest_first = (
            ("its rule's", rule.limit(budget) if rule else None, by_rule[result.rule]),
            ("its cluster's", getattr(policy.budget.per_cluster, budget), by_cluster[budget, result.cluster]),
            ("the", getattr(policy.budget, budget), by_budget[budget]),
        )
        for whose, limit, count in narrowest_first:
            if limit is not None and count > limit:
                window = format_duration(policy.budget.per)
                note = f"{whose} {budget} budget lets {limit:,} of these {count:,} go in {window}, and holds the rest"
                return result.model_copy(update={"reason": f"{result.reason}; {note}"})
        return result

    return [noted(result) if result.outcome is Outcome.WOULD_DELETE else result for result in results]


def _budget(result: Result) -> str:
    return {"Shoot": "shoots", "Pod": "pods"}.get(result.kind, "objects")
