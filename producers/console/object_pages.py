"""The pages that show the object records: the three lists, and the page about one object.

Objects, Upcoming and Approvals are one list with different rows, so they share their filters, sorting and buttons.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, cast, get_args

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from deadhead.base.errors import InvalidInput
from deadhead.ledger.objects.catalogue import Listing
from deadhead.ledger.objects.record import ObjectState
from deadhead.operations import history, object_search, objects
from deadhead.operations.history_pages import worth_restoring
from deadhead.operations.object_search import Order, SortField
from deadhead.operations.object_view import LiveAnswer, ask_a_worker, view_of
from deadhead.operations.subjects import Subject
from deadhead.schema.results import About
from producers.api.callers import Caller
from producers.api.permissions import authorize_object
from producers.api.problems import errors_shown_to
from producers.console.filters import PAGE_SIZE, CurrentFilters, Filters
from producers.console.history import ledger_for, redis_has_all
from producers.console.rendering import PageRoute
from producers.console.sessions import CurrentVisit, VerifiedForm, Visit

FILTER_FIELDS = ("owner", "cluster", "namespace", "kind", "rule")
APPROVAL_STATES = (ObjectState.AWAITING_APPROVAL, ObjectState.REJECTED)

router = APIRouter(route_class=PageRoute)


class ObjectLink(BaseModel):
    """The fields by which a link or a form names one object. Templates make them with `object_query`."""

    cluster: str | None = None
    kind: str
    namespace: str | None = None
    name: str
    uid: str | None = None

    @property
    def subject(self) -> Subject:
        return Subject(self.kind, self.name, self.namespace or None, self.cluster or None, self.uid or None)


@router.get("/objects")
def objects_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    return _list_page(visit, "objects", filters, _all_listings(visit))


@router.get("/upcoming")
def upcoming_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    listings = object_search.upcoming(visit.service.ledger, visit.service.policy, _all_listings(visit))
    return _list_page(visit, "upcoming", filters, listings)


@router.get("/approvals")
def approvals_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    listings = object_search.matching(_all_listings(visit), objects.Query(states=APPROVAL_STATES))
    return _list_page(visit, "approvals", filters, listings, default_states=[ObjectState.AWAITING_APPROVAL])


@router.get("/object")
def object_page(visit: CurrentVisit, link: Annotated[ObjectLink, Query()]) -> Response:
    """Show whichever object has the name now. If the link had another UID, the page says that its object has gone."""
    return _object_page(visit, link, _subject_of(visit, link), live_answer=None)


@router.post("/object")
def explain(visit: CurrentVisit, _: VerifiedForm, link: Annotated[ObjectLink, Query()]) -> Response:
    """Show the object's page with what a worker makes of the live object. This is a POST because it adds a job."""
    service = visit.service
    subject = _subject_of(visit, link)
    live_answer = ask_a_worker(service.ledger, service.policy, visit.caller.name, subject, visit.caller)
    return _object_page(visit, link, subject, live_answer)


def covers_any_owner_at(caller: Caller, subject: Subject) -> bool:
    """Tell whether the caller covers the object whoever owns it, and so also if nothing is known of it."""
    return caller.has_object(About(cluster=subject.cluster or "", kind="", namespace=subject.place))


def _all_listings(visit: Visit) -> list[Listing]:
    return object_search.visible_listings(visit.service.ledger, visit.caller)


def _list_page(
    visit: Visit, page: str, filters: Filters, listings: list[Listing], default_states: Iterable[ObjectState] = ()
) -> Response:
    query = filters.pick("q", *FILTER_FIELDS, "state", "sort")
    problem = ""
    try:
        states = objects.parse_states(filters.get("state").split()) or list(default_states)
    except InvalidInput as error:
        problem = str(error)
        states = list(default_states)
        del query["state"]

    wanted = objects.Query(
        cluster=query.get("cluster"),
        namespace=query.get("namespace"),
        kind=query.get("kind"),
        owner=query.get("owner"),
        rule=query.get("rule"),
    )
    in_any_state = object_search.matching(listings, wanted, filters.get("q"))
    matching = object_search.matching(in_any_state, objects.Query(states=states))
    order = _parse_order(filters.get("sort"))
    shown = object_search.page_of(
        visit.service.ledger, matching, order, filters.offset, PAGE_SIZE, visit.service.prices
    )
    return visit.page(
        page,
        status=422 if problem else 200,
        problem=problem,
        query=query,
        shown=shown,
        page_size=PAGE_SIZE,
        order=order,
        states=states,
        all_states=list(ObjectState),
        counts=object_search.count_by_state(in_any_state),
        # A refresh does not replace the filter form.
        suggestions={} if visit.is_refresh else object_search.suggestions(listings),
    )


def _parse_order(text: str) -> Order:
    """Parse the name of a field, with `-` in front for the reverse order. Anything else gives the usual order."""
    field = text.removeprefix("-")
    if field not in get_args(SortField):
        return Order()
    return Order(cast(SortField, field), is_reversed=text.startswith("-"))


def _subject_of(visit: Visit, link: ObjectLink) -> Subject:
    subject = replace(link.subject, uid=None)
    # A cluster may have left the fleet since a deletion, so one that is named need not be in the policy.
    return authorize_object(visit.caller, subject, None if subject.cluster else visit.service.policy)


def _object_page(visit: Visit, link: ObjectLink, subject: Subject, live_answer: LiveAnswer | None) -> Response:
    service = visit.service
    view = view_of(ledger_for(visit), subject, visit.caller.covers, service.prices)

    # The object may be another owner's. The page then has nothing of the link, so that all such pages are the same.
    is_known = view.entries or view.history or (live_answer and live_answer.verdicts)
    if not (is_known or covers_any_owner_at(visit.caller, subject)):
        return visit.page("unknown_object", status=404, live_answer=live_answer)

    is_in_redis = redis_has_all(visit, view.history, lambda ledger: history.records_about(ledger, subject))
    return visit.page(
        "object",
        subject=subject,
        view=view,
        live_answer=live_answer,
        gaps=errors_shown_to(visit.caller, view.gaps),
        is_in_redis=is_in_redis,
        restorable=worth_restoring(service.ledger, service.policy, view.history),
        may_name_any=covers_any_owner_at(visit.caller.with_right("postpone"), subject),
        linked_uid=link.uid,
    )
