"""Adds up what the deletions of a plan save, so that nothing counts twice.

One object can have several results: under two names of its cluster, or beside the Namespace, release or workload that
takes it along. Each amount names its holder, and a total counts each holder once.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from deadhead.fleet.snapshot import Snapshot
from deadhead.schema.results import About, Outcome, Result, savings_in
from deadhead.schema.savings import CountedOnce, Savings, SavingsTotal


class Deletion(NamedTuple):
    """One deletion of a plan or a comparison, with what it saves."""

    about: About
    savings: Savings


def total_of_plan(snapshot: Snapshot, results: Iterable[Result]) -> SavingsTotal:
    """Add up the results that say `would-delete`."""
    deletions = [
        Deletion(result, savings)
        for result in results
        if result.outcome is Outcome.WOULD_DELETE and (savings := savings_in(result))
    ]
    return total_of(snapshot, deletions)


def total_of(snapshot: Snapshot, deletions: Iterable[Deletion], beyond: Iterable[Deletion] = ()) -> SavingsTotal:
    """Add up what the deletions save, apart from what those in `beyond` save anyway."""
    once = CountedOnce()
    one_name_of = cache(lambda cluster: min(snapshot.names_of(cluster)))

    def add_up(some: Iterable[Deletion]) -> SavingsTotal:
        total = SavingsTotal(snapshot.policy.prices)
        for about, savings in some:
            freed = once.freed(about.uid or "", savings)
            retained = once.retained(one_name_of(about.cluster), savings.retained)
            total.add(freed, retained, about.cluster, about.subject)
        return total

    add_up(beyond)
    return add_up(deletions)
