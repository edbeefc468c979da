"""Notes in a plan where more would be deleted than a budget allows.

A plan or a dry run charges no budget. Without these notes, it would promise deletions that a real run holds.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from deadhead.base.times import format_duration, parse_time
from deadhead.safety.protection import RETIRE, RETIRED_CLUSTERS, budget_of
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, Result

_GROUP_BY_RETIRED_KIND = {kind: group for group, kind in RETIRED_CLUSTERS}

AnyResult = TypeVar("AnyResult", bound=Result)


def with_budget_notes(policy: Policy, results: Sequence[AnyResult]) -> list[AnyResult]:
    """Return the results, with a note on each deletion whose budget cannot let all of its deletions go in one window.

    Every deletion of such a budget gets the note, because a plan cannot know which of them a real run reaches first.
    """
    deletions = [result for result in results if result.outcome is Outcome.WOULD_DELETE]
    count_by_budget = Counter(_budget_of(result) for result in deletions)
    count_by_cluster = Counter((_budget_of(result), result.cluster) for result in deletions)
    count_by_owner = Counter((_budget_of(result), result.owner) for result in deletions)
    count_by_rule = Counter(result.rule for result in deletions)

    def with_note(result: AnyResult) -> AnyResult:
        budget = _budget_of(result)
        rule = policy.rule_named(result.rule or "")
        rule_limit = rule.limit_for(budget) if rule else None
        cluster_limit = getattr(policy.budget.per_cluster, budget)
        owner_limit = getattr(policy.budget.per_owner, budget)
        fleet_limit = getattr(policy.budget, budget)
        narrowest_first = (
            (f"its rule's {budget} budget", rule_limit, count_by_rule[result.rule]),
            (f"its owner's {budget} budget", owner_limit, count_by_owner[budget, result.owner]),
            (f"its cluster's {budget} budget", cluster_limit, count_by_cluster[budget, result.cluster]),
            (f"the {budget} budget", fleet_limit, count_by_budget[budget]),
        )
        for label, limit, count in narrowest_first:
            if limit is not None and count > limit:
                window = format_duration(policy.budget.per)
                note = f"{label} lets {limit:,} of these {count:,} go in {window}, and holds the rest"
                return result.model_copy(update={"reason": f"{result.reason}; {note}"})
        return result

    return [with_note(result) if result.outcome is Outcome.WOULD_DELETE else result for result in results]


def with_budget_notes_over_time(policy: Policy, results: Sequence[AnyResult], present: float) -> list[AnyResult]:
    """Do as `with_budget_notes` does for deletions that are spread over time, in each window from now on."""
    indexes_by_window = defaultdict(list)
    for index, result in enumerate(results):
        seconds_ahead = max((parse_time(result.due) or present) - present, 0)
        indexes_by_window[seconds_ahead // policy.budget.per].append(index)

    noted = list(results)
    for indexes in indexes_by_window.values():
        in_one_window = with_budget_notes(policy, [results[index] for index in indexes])
        for index, result in zip(indexes, in_one_window, strict=True):
            noted[index] = result
    return noted


def _budget_of(result: Result) -> str:
    """Return the name of the budget that the deletion counts against."""
    # A stored result has no API group. The action tells a Shoot or a Runtime from another add-on's kind of that name.
    group = _GROUP_BY_RETIRED_KIND.get(result.kind) if result.action == RETIRE else None
    return budget_of({"apiVersion": f"{group}/v1" if group else "v1", "kind": result.kind})
