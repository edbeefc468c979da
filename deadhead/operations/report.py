"""What went and what will, and what is held, blocked, stuck or only dry. It reads the ledger alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, takewhile
from typing import Any, Literal, get_args

from pydantic import Field
from pydantic.alias_generators import to_camel

from deadhead.base.text import amount
from deadhead.base.times import MINUTE, format_time
from deadhead.kube.sizes import MEASURES
from deadhead.ledger import Ledger
from deadhead.ledger.audit import UNKNOWN, Filter, Record
from deadhead.ledger.objects.record import ObjectRecord, ObjectState
from deadhead.ledger.queue.job import State
from deadhead.operations import objects
from deadhead.operations.job_contents import named_by
from deadhead.operations.objects import Entry, Query
from deadhead.operations.subjects import Visible, everything
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import About, Outcome

By = Literal["cluster", "namespace", "owner", "rule"]
Status = Literal["deleted", "upcoming", "held", "blocked", "stuck", "dry-run"]
STATUSES: tuple[Status, ...] = get_args(Status)
GROUPS_IN_A_SUMMARY = 10
OVERDUE = 10 * MINUTE
"""A time that has passed by this much is no longer shown as upcoming."""

_TROUBLES: dict[ObjectState, Status] = {
    ObjectState.BLOCKED: "blocked",
    ObjectState.REFUSED: "stuck",
    ObjectState.STUCK: "stuck",
    ObjectState.AWAITING_APPROVAL: "held",
    ObjectState.HELD: "held",
}


class Row(About):
    status: Status
    action: str
    rule: str | None = None
    time: str | None = None
    """When it went, will go, or would have gone."""
    reason: str
    freed: dict[str, int] = Field(default={})


def upcoming(
    ledger: Ledger, policy: Policy | None, wanted: Filter, after: str = "", visible: Visible = everything
) -> Iterator[ObjectRecord]:
    """Yield what has a time to go, the soonest first.

    A time that another policy gave is left out until the object has been looked at again.
    """

    @cache
    def is_outdated(digest: str, action: str, cluster: str) -> bool:
        earlier = policy if policy and digest == policy.digest else ledger.policies.get(digest)
        return bool(earlier and policy and not earlier.decides_alike(policy, ACTIONS[action].section, cluster))

    now = ledger.store.now()
    for record in objects.records(ledger, _query(wanted, due_after=now - OVERDUE), after, visible):
        place, would_have_gone = record.place, record.dry_run and (record.due or 0) <= now
        if record.plan and not would_have_gone and not is_outdated(record.plan.policy, place.action, place.cluster):
            yield record


def upcoming_page(
    ledger: Ledger, policy: Policy | None, wanted: Filter, limit: int, after: str = "", visible: Visible = everything
) -> tuple[list[Entry], str | None]:
    """Return one page, and the `after` of the next if there is one."""
    return objects.first_page(upcoming(ledger, policy, wanted, after, visible), limit)


def report(
    ledger: Ledger,
    policy: Policy | None,
    since: float,
    until: float,
    wanted: Filter | None = None,
    visible: Visible = everything,
) -> Iterator[Row]:
    """Yield each object once, under the first that applies of blocked, stuck, held, deleted, upcoming and dry-run."""
    wanted, seen = wanted or Filter(), set[str]()
    troubled = objects.records(ledger, _query(wanted, states=list(_TROUBLES)))
    ahead = takewhile(lambda record: (record.due or 0) <= until, upcoming(ledger, policy, wanted))
    rows = chain(
        map(_standing, troubled),
        _about_no_object(ledger),
        (_recorded(record, "deleted") for record in ledger.audit.newest_first(since) if record.is_the_deletion),
        map(_standing, ahead),
        (_recorded(record, "dry-run") for record in ledger.dry_runs.newest_first(since)),
    )
    for row in rows:
        if row.uid not in seen and wanted.admits(row) and visible(row.action, row):
            seen.update(filter(None, [row.uid]))
            yield row


def _query(wanted: Filter, **more: Any) -> Query:
    return Query(cluster=wanted.cluster, namespace=wanted.namespace, owner=wanted.owner, rule=wanted.rule, **more)


class Totals:
    """Counts for each status, and what was and will be freed."""

    def __init__(self, by: By) -> None:
        self.by, self.overall, self._groups = by, Counter[str](), defaultdict[str | None, Counter[str]](Counter)

    def add(self, row: Row) -> None:
        prefix = {"deleted": "freed", "upcoming": "toFree"}.get(row.status)
        amounts = {size_key(prefix, name): value for name, value in row.freed.items() if prefix} | {row.status: 1}
        for counter in (self.overall, self._groups[row.place if self.by == "namespace" else getattr(row, self.by)]):
            counter.update(amounts)

    def groups(self) -> list[tuple[str | None, Counter[str]]]:
        """Those with the most objects first."""
        return sorted(self._groups.items(), key=lambda each: (-sum(each[1][name] for name in STATUSES), each[0] or ""))


def in_json(rows: Iterable[Row], by: By, since: float, until: float, limit: int) -> dict[str, Any]:
    """The totals cover all rows, and each list has the first `limit` of its own."""
    totals, lists = Totals(by), {each: list[dict[str, Any]]() for each in STATUSES}
    for row in rows:
        totals.add(row)
        if not 0 < limit <= len(lists[row.status]):
            lists[row.status].append(row.model_dump(exclude={"status"}))

    def spelt(sums: Counter[str]) -> dict[str, Any]:
        sizes = {prefix: sizes_in(sums, prefix) for prefix in ("freed", "toFree")}
        return {_key(each): sums[each] for each in STATUSES} | sizes

    head = {"since": format_time(since), "until": format_time(until), "by": by, "totals": spelt(totals.overall)}
    groups = [{by: name} | spelt(sums) for name, sums in totals.groups()]
    return head | {"groups": groups} | {_key(status): its for status, its in lists.items()}


def summary(rows: list[Row]) -> list[str]:
    """A few lines, or none if there is nothing to tell."""
    totals = Totals("owner" if len({each.owner for each in rows}) > 1 else "rule")
    for row in rows:
        totals.add(row)

    def line(sums: Counter[str]) -> str:
        words = {"upcoming": "due within a day", "dry-run": "in dry run"}
        counts = ", ".join(f"{sums[each]:,} {words.get(each, each)}" for each in STATUSES if sums[each])
        return counts + (f"; freed {freed}" if (freed := describe_sizes(sizes_in(sums, "freed"))) else "")

    groups = totals.groups()[:GROUPS_IN_A_SUMMARY]
    lines = [f"{f'{totals.by} {name}' if name else f'no {totals.by}'}: {line(sums)}" for name, sums in groups]
    return [f"The last day: {line(totals.overall)}", *lines] if rows else []


def sizes_in(sums: Counter[str], prefix: str) -> dict[str, int]:
    return {name: sums[size_key(prefix, name)] for name in MEASURES}


def describe_sizes(sizes: dict[str, int]) -> str:
    storage, cpu, memory = map(sizes.get, MEASURES)
    parts = (
        storage and f"{amount(storage)} storage",
        cpu and f"{cpu / 1000:g} CPU",
        memory and f"{amount(memory)} memory",
    )
    return ", ".join(each for each in parts if each)


def size_key(prefix: str, measure: str) -> str:
    """Such as `freedStorageBytes`."""
    return prefix + measure[0].upper() + measure[1:]


def _key(status: str) -> str:
    return to_camel(status.replace("-", "_"))


def _recorded(record: Record, status: Status) -> Row:
    doubt = "; its request got no answer, so it may not have gone" * record.result.startswith(UNKNOWN)
    fields = {"action": record.action, "rule": record.rule, "time": record.time, "freed": record.freed}
    return Row(status=status, reason=record.evidence + doubt, **fields, **record.about())


def _standing(record: ObjectRecord) -> Row:
    assert record.state and record.plan
    status = _TROUBLES.get(record.state, "dry-run" if record.dry_run else "upcoming")
    if record.dry_run and status == "held":
        status = "dry-run"
    return Row(
        status=status,
        action=record.place.action,
        rule=record.rule,
        time=format_time(record.due) if record.due else None,
        reason=record.reason,
        freed=record.plan.freed,
        **record.about().about(),
    )


def _about_no_object(ledger: Ledger) -> Iterator[Row]:
    """Yield the work that needs a person and has come to no object yet, such as an apply or a sweep.

    A parked job counts as stuck: it too goes on only with a person's help.
    """
    for job in ledger.jobs.having(State.PARKED, State.HELD):
        if not (job.event.dry_run or named_by(job)):
            status: Status = "held" if job.state is State.HELD else "stuck"
            target = job.result(Outcome.HELD, job.summary.problem or job.summary.reason)
            yield Row(status=status, action=job.event.action, reason=target.reason, **target.about())
