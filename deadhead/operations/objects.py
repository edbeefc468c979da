"""Lists the object records, and finds the one that a person has named."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import Field

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion
from deadhead.base.patterns import matches
from deadhead.base.times import format_time, parse_duration, parse_time
from deadhead.ledger import Ledger
from deadhead.ledger.objects import index
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, Plan, Word
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.schema.fields import nearest
from deadhead.schema.results import Outcome, Result

_OUTCOMES = {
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


class Entry(Result, serialize_by_alias=True, validate_by_name=True):
    """An object's record as people and programs are shown it. `entry_of` makes it."""

    api_version: str = Field(alias="apiVersion")
    state: ObjectState
    version: int
    """An approval, a rejection or a postponement that names it is refused once the record has changed."""
    dry_run: bool = Field(alias="dryRun")
    freed: dict[str, int]
    warning: dict[str, Any] | None
    """When it was last warned, the time that was announced, and when that last reached its owner."""
    approval: dict[str, Any] | None
    rejection: dict[str, Any] | None
    postponement: dict[str, Any] | None


def entry_of(record: ObjectRecord) -> Entry:
    state = record.state or ObjectState.SCHEDULED
    plan = record.plan or Plan(state, "")
    return Entry(
        **record.about().about(),
        action=record.place.action,
        api_version=record.place.api_version,
        state=state,
        outcome=_OUTCOMES[state],
        version=record.version,
        reason=record.reason,
        rule=plan.rule,
        due=format_time(record.due) if record.due else None,
        dry_run=record.dry_run,
        dependents=plan.dependents,
        freed=plan.freed,
        cause=plan.cause,
        remedy=plan.remedy,
        warning=_warning_of(record),
        approval=_said(record.approval),
        rejection=_said(record.rejection),
        postponement=_said(record.postponement),
    )


def _warning_of(record: ObjectRecord) -> dict[str, Any] | None:
    if not (record.warning and record.warning.announced):
        return None
    reached = max(record.warning.reached.values(), default=None)
    return {
        "at": format_time(record.warning.given or record.warning.at),
        "announced": format_time(record.warning.announced),
        "delivered": format_time(reached) if reached else None,
    }


def _said(word: Word | None) -> dict[str, Any] | None:
    if not word:
        return None
    until = {"until": format_time(word.until)} if word.until else {}
    return {"by": word.by, "at": format_time(word.at), "reason": word.reason, **until}


@dataclass(frozen=True)
class Query:
    """Which records to list. One must meet every condition that is given."""

    states: Sequence[ObjectState] = ()
    cluster: str | None = None
    """A name or a pattern."""
    namespace: str | None = None
    kind: str | None = None
    """Spelt in any way that kubectl takes."""
    owner: str | None = None
    rule: str | None = None
    due_after: float | None = None
    due_before: float | None = None

    def admits(self, record: ObjectRecord) -> bool:
        place, kind = record.place, Subject(self.kind or "", "", None)
        namespace = place.name if place.is_a_namespace else place.namespace
        pairs = (self.namespace, namespace), (self.owner, record.owner), (self.rule, record.rule)
        return (
            (not self.states or record.state in self.states)
            and (not self.cluster or matches(place.cluster, [self.cluster]))
            and (not self.kind or (kind.is_a(place.kind) and kind.in_group(place.api_version)))
            and all(wanted in (None, its) for wanted, its in pairs)
        )


def parse_states(names: Sequence[str] | None) -> list[ObjectState]:
    for name in set(names or ()) - set(ObjectState):
        raise InvalidInput(f"unknown state {name:.60} ({nearest(name, list(ObjectState))})")
    return [ObjectState(name) for name in dict.fromkeys(names or ())]


def parse_moment(ledger: Ledger, text: str | None) -> float | None:
    """Read a time, or a duration that counts from now."""
    if text is None:
        return None
    if (moment := parse_time(text)) is not None:
        return moment
    try:
        return ledger.store.now() + parse_duration(text.removeprefix("+"))
    except InvalidInput:
        raise InvalidInput(
            f"{text!r:.60} is not a time such as 2030-01-31T18:00:00Z, or a duration such as 2d"
        ) from None


def records(ledger: Ledger, query: Query, after: str = "", visible: Visible = everything) -> Iterator[ObjectRecord]:
    """Yield records as they are asked for: first those that have no time to go, and then the soonest."""
    if after and not re.fullmatch(r"[0-9a-f]{9}[-\w]{11}", after, re.ASCII):
        raise InvalidInput("after: is not the `next` of a list of objects")
    first = last = ""
    if query.due_after is not None or query.due_before is not None:
        first = index.position_at(max(query.due_after or 0, 1))
    if query.due_before is not None:
        last = index.position_at(query.due_before + 1)
    found = ledger.objects.listed(_fields(ledger, query), max(first, after and f"{after}~"), last)
    return (record for record in found if query.admits(record) and visible(record.place.action, record.about()))


def page(
    ledger: Ledger, query: Query, limit: int, after: str = "", visible: Visible = everything
) -> tuple[list[Entry], str | None]:
    """Return one page, and the `after` of the next if there is one."""
    return first_page(records(ledger, query, after, visible), limit)


def first_page(listed: Iterator[ObjectRecord], limit: int) -> tuple[list[Entry], str | None]:
    found = list(islice(listed, limit + 1))
    return list(map(entry_of, found[:limit])), index.position_of(found[limit - 1]) if len(found) > limit else None


def _fields(ledger: Ledger, query: Query) -> dict[index.Field, Sequence[str]]:
    """Turn a query into the values that the index knows."""
    named: dict[index.Field, str | None] = {"namespace": query.namespace, "owner": query.owner, "rule": query.rule}
    fields: dict[index.Field, Sequence[str]] = {field: [value] for field, value in named.items() if value}
    if query.states:
        fields["state"] = query.states
    groups = ledger.objects.groups() if query.cluster or query.kind else []
    if query.cluster:
        fields["cluster"] = list({group.cluster for group in groups if matches(group.cluster, [query.cluster])})
    if query.kind:
        fields["kind"] = list(
            {group.kind for group in groups if group.kind and Subject(query.kind, "", None).is_a(group.kind)}
        )
    return fields


def named(ledger: Ledger, subject: Subject, visible: Visible = everything) -> list[ObjectRecord]:
    """Find the listed records that a person may mean."""
    found: Iterator[ObjectRecord] | list[ObjectRecord]
    if subject.uid:
        found = list(ledger.objects.get_all([subject.uid]).values())
    elif subject.namespace:
        clusters = [subject.cluster] if subject.cluster else {group.cluster for group in ledger.objects.groups()}
        names = [(cluster, namespace, subject.name) for cluster in clusters for namespace in (subject.namespace, None)]
        found = ledger.objects.named(names)
    else:
        found = records(ledger, Query(cluster=subject.cluster, kind=subject.kind))
    return [
        record
        for record in found
        if record.state and record.place.name == subject.name
        if subject.is_in(record.about()) and subject.in_group(record.place.api_version)
        if visible(record.place.action, record.about())
    ]


def the_one(subject: Subject, candidates: list[ObjectRecord], wanted_state: str) -> ObjectRecord:
    """Return the only one of the candidates. `wanted_state` ends the sentence that says that there is none."""
    kind = subject.kind.lower()
    if not candidates:
        with_uid = " with that UID" if subject.uid else ""
        raise NotFound(f"no {kind} {subject.name}{with_uid} is {wanted_state}")
    places = {(record.place.cluster, record.place.api_version, record.place.namespace) for record in candidates}
    if len(places) == 1:  # Only one of these can exist. Without a watcher, the record of an earlier one is still there.
        return max(candidates, key=lambda record: (record.state is not ObjectState.REJECTED, record.updated))
    uids = ", ".join(sorted(record.place.uid for record in candidates))
    raise InvalidInput(f"several {kind}s named {subject.name} are waiting: give -n, --cluster or --uid ({uids})")


def require_version(record: ObjectRecord | None, shown: int | None) -> None:
    """Refuse to act on a record that has changed since a person saw it."""
    if shown is not None and not (record and record.state and record.version == shown):
        raise StaleVersion(changed_since_shown(record))


def changed_since_shown(record: ObjectRecord | None) -> str:
    if not (record and record.state):
        return "nothing was done: the object that was shown has gone, or no longer has a time to go"
    goes = f", and goes at {format_time(record.due)}" if record.due else ""
    return (
        f"nothing was done: {record.place} has changed since it was shown. "
        f"It is now {record.state}{goes} (version {record.version}): {record.reason}"
    )
