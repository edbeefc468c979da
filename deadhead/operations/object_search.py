"""Searches, sorts and counts the object records for the console.

All of that is done on the ledger's catalogue, which is in memory. Only the records of the page that is shown are read
from Redis. Every function here starts from `visible_listings`, so no count or suggestion tells of another's object.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from deadhead.base.patterns import matches
from deadhead.kube.sizes import CPU, MEMORY, STORAGE
from deadhead.ledger import Ledger
from deadhead.ledger.objects.catalogue import Listing
from deadhead.ledger.objects.record import ObjectState
from deadhead.operations.objects import Entry, Query, entry_of
from deadhead.operations.report import OVERDUE_AFTER, outdated_plan_test
from deadhead.operations.subjects import Subject, Viewer
from deadhead.schema.policy import Policy
from deadhead.schema.results import About
from deadhead.schema.savings import Prices, SavingsTotal

MAX_SUGGESTIONS = 100
"""A filter suggests at most this many values, the commonest."""

SortField = Literal["due", "name", "owner", "state", "savings"]

_WAITING_STATES = (ObjectState.AWAITING_APPROVAL, ObjectState.HELD)
"""An object in these states goes as soon as someone or something lets it."""
_FULL_SORT_FROM = 1000
"""Up to this offset, picking the first rows is quicker than sorting all of them."""
_STATE_RANKS = {state: rank for rank, state in enumerate(ObjectState)}


class Order(NamedTuple):
    """How a list is sorted. The console makes it from a link."""

    field: SortField = "due"
    is_reversed: bool = False


class NumberedPage(NamedTuple):
    """One page of a list whose length is known. `page_of` makes it, and the console shows it."""

    entries: list[Entry]
    offset: int
    """How many rows come before this page."""
    total: int


def visible_listings(ledger: Ledger, viewer: Viewer) -> list[Listing]:
    """Return the listings of all objects that the viewer covers."""
    listings = ledger.objects.catalogue.listings()
    if viewer.is_unlimited:
        return listings

    if viewer.owners is not None:
        # This quick test leaves few listings for the full one.
        has_owner = cache(viewer.has_owner)
        listings = [listing for listing in listings if has_owner(listing.owner)]

    @cache
    def covers(action: str, cluster: str, namespace: str | None, owner: str | None) -> bool:
        return viewer.covers(action, About(cluster=cluster, kind="", namespace=namespace, owner=owner))

    return [each for each in listings if covers(each.action, each.cluster, each.namespace, each.owner)]


def matching(listings: list[Listing], query: Query, words: str = "") -> list[Listing]:
    """Return the listings that meet the query, whatever their time, and that have each of the words somewhere."""
    if query.states:
        listings = [listing for listing in listings if listing.state in query.states]
    if query.namespace:
        listings = [listing for listing in listings if listing.namespace == query.namespace]
    if query.owner:
        listings = [listing for listing in listings if listing.owner == query.owner]
    if query.rule:
        listings = [listing for listing in listings if listing.rule == query.rule]
    if query.cluster:
        clusters = {listing.cluster for listing in listings}
        wanted_clusters = {cluster for cluster in clusters if matches(cluster, [query.cluster])}
        listings = [listing for listing in listings if listing.cluster in wanted_clusters]
    if query.kind:
        spelling = Subject(query.kind, name="", namespace=None)
        is_meant = cache(lambda kind, version: spelling.matches_kind(kind) and spelling.matches_group(version))
        listings = [listing for listing in listings if is_meant(listing.kind, listing.api_version)]
    for word in words.lower().split():
        listings = [listing for listing in listings if word in _searched_text(listing)]
    return listings


def upcoming(ledger: Ledger, policy: Policy, listings: list[Listing]) -> list[Listing]:
    """Return the listings that `report.upcoming` has, and those whose deletion only waits for a person or a hold."""
    now = ledger.store.now()
    is_outdated = outdated_plan_test(ledger, policy)

    def is_upcoming(listing: Listing) -> bool:
        if listing.state in _WAITING_STATES and not listing.dry_run:
            return True
        earliest = now if listing.dry_run else now - OVERDUE_AFTER
        return (listing.due or 0) > earliest and not is_outdated(listing.policy, listing.action, listing.cluster)

    return list(filter(is_upcoming, listings))


def page_of(
    ledger: Ledger, listings: list[Listing], order: Order, offset: int, limit: int, prices: Prices | None
) -> NumberedPage:
    """Sort the listings, and read the records of one page. An offset past the end gives the last page."""
    offset = within(offset, len(listings), limit)
    key = _sort_key(order.field, prices)
    if offset < _FULL_SORT_FROM:
        take_first = heapq.nlargest if order.is_reversed else heapq.nsmallest
        in_order = take_first(offset + limit, listings, key=key)
    else:
        in_order = sorted(listings, key=key, reverse=order.is_reversed)
    shown = in_order[offset : offset + limit]
    entries = [entry_of(record, prices) for record in ledger.objects.records_of(shown)]
    return NumberedPage(entries, offset, len(listings))


def within(offset: int, total: int, limit: int) -> int:
    """Return the offset, or that of the last page if no row is left from there on."""
    if offset < total:
        return offset
    return max(total - 1, 0) // limit * limit


def count_by_state(listings: Iterable[Listing]) -> Counter[str]:
    return Counter(listing.state for listing in listings)


def suggestions(listings: Sequence[Listing]) -> dict[str, list[str]]:
    """Return the values that a person may want to filter by, for each field."""
    values_by_field: dict[str, list[str | None]] = {
        "owner": [listing.owner for listing in listings],
        "cluster": [listing.cluster for listing in listings],
        "namespace": [listing.namespace for listing in listings],
        "kind": [listing.kind for listing in listings],
        "rule": [listing.rule for listing in listings],
    }
    return {
        field: sorted(value for value, _count in Counter(values).most_common(MAX_SUGGESTIONS) if value)
        for field, values in values_by_field.items()
    }


def upcoming_savings(listings: Iterable[Listing], prices: Prices | None) -> SavingsTotal:
    """Add up what the objects whose time is still ahead will really free."""
    total = SavingsTotal(prices)
    for listing in listings:
        if listing.freed and listing.state.is_ahead and not (listing.dry_run or listing.is_part_of_a_saving):
            total.freed.update(listing.freed)
    return total


def _searched_text(listing: Listing) -> str:
    place = f"{listing.cluster} {listing.kind} {listing.namespace or ''}/{listing.name}"
    return f"{place} {listing.owner or ''} {listing.rule or ''}".lower()


def _sort_key(field: SortField, prices: Prices | None) -> Callable[[Listing], Any]:
    """Return a key that ends with the record's id. No two keys are then equal, so no row is on two pages."""

    def largest_saving_first(listing: Listing) -> tuple[float, ...]:
        if not listing.freed:
            return ()
        cost = prices.exact_monthly_cost(listing.freed) if prices else 0
        return -cost, *(-listing.freed.get(measure, 0) for measure in (STORAGE, MEMORY, CPU))

    keys: dict[SortField, Callable[[Listing], Any]] = {
        # An object with no time to go is due already, or waits for a person, and so comes first.
        "due": lambda listing: (listing.due or 0, listing.name, listing.id),
        "name": lambda listing: (listing.name, listing.namespace or "", listing.cluster, listing.id),
        "owner": lambda listing: (not listing.owner, listing.owner or "", listing.due or 0, listing.id),
        "state": lambda listing: (_STATE_RANKS[listing.state], listing.due or 0, listing.id),
        "savings": lambda listing: (not listing.freed, largest_saving_first(listing), listing.id),
    }
    return keys[field]
