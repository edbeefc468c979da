"""Lists the object records, and finds the record of an object that a person has named.

`ObjectRecord` is the stored form. People and programs are shown an `Entry`, which is made from it.

All lists have one order: first the objects that have no time to go, and then the soonest. A record's place in that
order is its position, a short text that sorts alike. A page's `next` is the position of its last record, and the
caller passes it back as `after`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from pydantic import Field

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion
from deadhead.base.patterns import matches
from deadhead.base.times import format_time, parse_duration, parse_time
from deadhead.ledger import Ledger
from deadhead.ledger.objects import index
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, PersonsAct, RecordedPlan
from deadhead.operations.states import parse_state_names
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.schema.results import Outcome, Result
from deadhead.schema.savings import Prices, currency_of, priced

_OUTCOME_BY_STATE = {
    ObjectState.SCHEDULED: Outcome.KEPT,
    ObjectState.WARNED: Outcome.KEPT,
    ObjectState.AWAITING_APPROVAL: Outcome.HELD,
    ObjectState.REJECTED: Outcome.KEPT,
    ObjectState.HELD: Outcome.HELD,
    ObjectState.BLOCKED: Outcome.BLOCKED,
    ObjectState.REFUSED: Outcome.FAILED,
    ObjectState.DELETING: Outcome.DELETING,
    ObjectState.STUCK: Outcome.STUCK,
}

_POSITION_PATTERN = r"[0-9a-f]{9}[-\w]{11}"
"""A position is the record's due time in hexadecimal, followed by the record's id."""


# `entry_of` makes an Entry. Its docstrings appear in the API's OpenAPI description.
class Entry(Result, serialize_by_alias=True, validate_by_name=True):
    """Where one object stands that a policy has plans for."""

    api_version: str = Field(alias="apiVersion")
    state: ObjectState
    version: int
    """An approval, a rejection or a postponement that names this version is refused once the record has changed."""
    dry_run: bool = Field(alias="dryRun")
    warning: dict[str, Any] | None
    """When the last warning was given, the time of deletion that it announced, and when it reached the owner."""
    approval: dict[str, Any] | None
    """Who has approved the deletion, when and why."""
    rejection: dict[str, Any] | None
    """Who has rejected the deletion, when and why."""
    postponement: dict[str, Any] | None
    """Who has postponed the deletion, when, why and until when."""


def entry_of(record: ObjectRecord, prices: Prices | None = None) -> Entry:
    # A record can lack both a plan and a state, for example just after its rejection was lifted.
    state = record.state or ObjectState.SCHEDULED
    plan = record.plan or RecordedPlan(state, reason="")
    return Entry(
        **record.about().identifying_fields(),
        action=record.place.action,
        api_version=record.place.api_version,
        state=state,
        outcome=_OUTCOME_BY_STATE[state],
        version=record.version,
        reason=record.reason,
        rule=plan.rule,
        due=format_time(record.due) if record.due else None,
        dry_run=record.dry_run,
        dependents=plan.dependents,
        freed=priced(plan.freed, prices),
        retained=plan.retained,
        currency=currency_of(plan.freed, prices),
        cause=plan.cause,
        remedy=plan.remedy,
        warning=_warning_json(record),
        approval=_act_json(record.approval),
        rejection=_act_json(record.rejection),
        postponement=_act_json(record.postponement),
    )


def _warning_json(record: ObjectRecord) -> dict[str, Any] | None:
    warning = record.warning
    if not (warning and warning.announced):
        return None
    last_delivery = max(warning.reached.values(), default=None)
    return {
        "at": format_time(warning.given or warning.at),
        "announced": format_time(warning.announced),
        "delivered": format_time(last_delivery) if last_delivery else None,
    }


def _act_json(act: PersonsAct | None) -> dict[str, Any] | None:
    """Describe a person's approval, rejection or postponement."""
    if not act:
        return None
    fields = {"by": act.by, "at": format_time(act.at), "reason": act.reason}
    if act.until:
        fields["until"] = format_time(act.until)
    return fields


@dataclass(frozen=True)
class Query:
    """Which records to list. Each front end makes one from its filters, and a record must meet all that are given."""

    states: Sequence[ObjectState] = ()
    cluster: str | None = None
    """The name of a cluster, or a pattern."""
    namespace: str | None = None
    """A Namespace counts as being in itself."""
    kind: str | None = None
    """The kind, spelt in any way that kubectl takes."""
    owner: str | None = None
    rule: str | None = None
    due_after: float | None = None
    due_before: float | None = None
    among_clusters: frozenset[str] | None = None
    """The names of the clusters that a selector has matched."""

    def admits_cluster(self, cluster: str) -> bool:
        is_among_them = self.among_clusters is None or cluster in self.among_clusters
        return is_among_them and matches(cluster, [self.cluster or "*"])

    def admits(self, record: ObjectRecord) -> bool:
        """Check every condition except the due times, which `records` turns into a range of positions."""
        place = record.place
        if self.states and record.state not in self.states:
            return False
        if not self.admits_cluster(place.cluster):
            return False
        if self.kind:
            of_kind = _any_object_of_kind(self.kind)
            if not (of_kind.matches_kind(place.kind) and of_kind.matches_group(place.api_version)):
                return False
        return (
            self.namespace in (None, place.home_namespace)
            and self.owner in (None, record.owner)
            and self.rule in (None, record.rule)
        )


class EntryPage(NamedTuple):
    """One page of a list of objects. `first_page` makes it, and the commands, the API and the console show it."""

    entries: list[Entry]
    next: str | None
    """The `after` that gives the next page, or None if this page is the last."""


def parse_states(names: Sequence[str] | None) -> list[ObjectState]:
    """Parse the names of object states. With no names the list is empty, which a `Query` takes for all states."""
    return parse_state_names(names, ObjectState)


def parse_moment(ledger: Ledger, text: str | None) -> float | None:
    """Parse a time, or a duration that counts from now."""
    if text is None:
        return None
    moment = parse_time(text)
    if moment is not None:
        return moment
    try:
        return ledger.store.now() + parse_duration(text.removeprefix("+"))
    except InvalidInput:
        problem = f"{text!r:.60} is not a time such as 2030-01-31T18:00:00Z, or a duration such as 2d"
        raise InvalidInput(problem) from None


def records(ledger: Ledger, query: Query, after: str = "", visible: Visible = everything) -> Iterator[ObjectRecord]:
    """Return the records that meet the query and follow the position `after`. They are read as they are asked for."""
    if after and not re.fullmatch(_POSITION_PATTERN, after, re.ASCII):
        raise InvalidInput("after: is not the `next` of a list of objects")

    # An empty bound leaves that end of the range open.
    first_position = ""
    last_position = ""
    if query.due_after is not None or query.due_before is not None:
        # Records with no due time are filed under time 0, and any condition on the time leaves them out.
        first_position = index.position_at(max(query.due_after or 0, 1))
    if query.due_before is not None:
        last_position = index.position_at(query.due_before + 1)
    if after:
        # With any character appended, `after` sorts behind its own record and before the next.
        first_position = max(first_position, f"{after}~")

    # The index only narrows the search, so each record that it finds is still checked.
    candidates = ledger.objects.listed(_index_values(ledger, query), first_position, last_position)
    return (record for record in candidates if query.admits(record) and visible(record.place.action, record.about()))


def page(
    ledger: Ledger,
    query: Query,
    limit: int,
    after: str = "",
    visible: Visible = everything,
    prices: Prices | None = None,
) -> EntryPage:
    """Return up to `limit` entries that meet the query and follow the position `after`."""
    return first_page(records(ledger, query, after, visible), limit, prices)


def first_page(ordered_records: Iterator[ObjectRecord], limit: int, prices: Prices | None) -> EntryPage:
    """Make a page of the first `limit` records. One more record is read, to learn whether a next page exists."""
    first_records = list(islice(ordered_records, limit + 1))
    entries = [entry_of(record, prices) for record in first_records[:limit]]
    if len(first_records) <= limit:
        return EntryPage(entries, next=None)
    last_shown = first_records[limit - 1]
    return EntryPage(entries, next=index.position_of(last_shown))


def _index_values(ledger: Ledger, query: Query) -> dict[index.Field, Sequence[str]]:
    """Turn a query into the values to look up in the index, by field."""
    values: dict[index.Field, Sequence[str]] = {}
    if query.namespace:
        values["namespace"] = [query.namespace]
    if query.owner:
        values["owner"] = [query.owner]
    if query.rule:
        values["rule"] = [query.rule]
    if query.states:
        values["state"] = query.states

    # The index knows only exact names. So a pattern or a kind's spelling is matched against the names that are in use.
    groups = ledger.objects.groups() if query.cluster or query.among_clusters or query.kind else []
    if query.cluster or query.among_clusters:
        values["cluster"] = list({group.cluster for group in groups if query.admits_cluster(group.cluster)})
    if query.kind:
        of_kind = _any_object_of_kind(query.kind)
        values["kind"] = list({group.kind for group in groups if group.kind and of_kind.matches_kind(group.kind)})
    return values


def _any_object_of_kind(kind: str) -> Subject:
    """Make a subject that serves only to compare kinds and API groups with a person's spelling."""
    return Subject(kind, name="", namespace=None)


def records_matching(ledger: Ledger, subject: Subject, visible: Visible = everything) -> list[ObjectRecord]:
    """Find the listed records of all objects that a person may mean by `subject`."""

    def is_meant(record: ObjectRecord) -> bool:
        return (
            record.state is not None
            and record.place.name == subject.name
            and subject.matches(record.about())
            and subject.matches_group(record.place.api_version)
            and visible(record.place.action, record.about())
        )

    return [record for record in _candidates_for(ledger, subject) if is_meant(record)]


def _candidates_for(ledger: Ledger, subject: Subject) -> Iterable[ObjectRecord]:
    """Read the records that may match the subject, by the cheapest look-up that its fields allow."""
    if subject.uid:
        return ledger.objects.get_all([subject.uid]).values()
    if not subject.namespace:
        return records(ledger, Query(cluster=subject.cluster, kind=subject.kind))

    clusters = {subject.cluster} if subject.cluster else {group.cluster for group in ledger.objects.groups()}
    # A Namespace may be named as being in itself, but its record has no namespace.
    names = [(cluster, namespace, subject.name) for cluster in clusters for namespace in (subject.namespace, None)]
    return ledger.objects.named(names)


def choose_one(subject: Subject, candidates: list[ObjectRecord], wanted_state: str) -> ObjectRecord:
    """Return the one candidate that the person means. Fail if there is none, or if the subject is ambiguous.

    `wanted_state` completes the message "no KIND NAME is ...".
    """
    kind = subject.kind.lower()
    if not candidates:
        with_uid = " with that UID" if subject.uid else ""
        raise NotFound(f"no {kind} {subject.name}{with_uid} is {wanted_state}")

    locations = {(record.place.cluster, record.place.api_version, record.place.namespace) for record in candidates}
    if len(locations) > 1:
        uids = ", ".join(sorted(record.place.uid for record in candidates))
        raise InvalidInput(f"several {kind}s named {subject.name} are waiting: give -n, --cluster or --uid ({uids})")

    # Only one object of a name can exist in one location. But where no watcher runs, the records of earlier objects of
    # that name are still there. So prefer a record that is not rejected, and then the one that has changed last.
    return max(candidates, key=lambda record: (record.state is not ObjectState.REJECTED, record.updated))


def require_version(record: ObjectRecord | None, shown_version: int | None) -> None:
    """Refuse to act on a record that has changed since a person saw it. With no version, nothing is checked."""
    if shown_version is None:
        return
    if not (record and record.state and record.version == shown_version):
        raise StaleVersion(stale_version_message(record))


def stale_version_message(record: ObjectRecord | None) -> str:
    """Tell a person that their act was refused because the record has changed, and how the object stands now."""
    if not (record and record.state):
        return "nothing was done: the object that was shown has gone, or no longer has a time to go"
    due_clause = f", and goes at {format_time(record.due)}" if record.due else ""
    return (
        f"nothing was done: {record.place} has changed since it was shown. "
        f"It is now {record.state}{due_clause} (version {record.version}): {record.reason}"
    )
