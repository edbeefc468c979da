"""Reports what went and what will go, and what is held, blocked, stuck or only in dry run.

A report reads only the ledger. `report` yields one `ReportRow` for each object, from the object records, the jobs, the
audit log and the log of dry runs. `ReportTotals` adds rows up. `report_json` and `summary` present them for programs
and for the daily digest, and `deadhead report` draws its own tables.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, takewhile
from typing import Any, Literal, get_args

from pydantic import Field
from pydantic.alias_generators import to_camel

from deadhead.base.times import MINUTE, format_time
from deadhead.kube.sizes import MEASURES
from deadhead.ledger import Ledger
from deadhead.ledger.audit import UNKNOWN, AuditFilter, AuditRecord
from deadhead.ledger.comebacks import key_of
from deadhead.ledger.objects.record import ObjectRecord, ObjectState
from deadhead.ledger.queue.job import State
from deadhead.operations import objects
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.job_contents import batch_objects
from deadhead.operations.objects import EntryPage, Query
from deadhead.operations.subjects import Visible, everything
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import About, Outcome
from deadhead.schema.savings import describe_amounts

By = Literal["cluster", "namespace", "owner", "rule"]
"""What a report's totals can be grouped by."""
Status = Literal["deleted", "upcoming", "held", "blocked", "stuck", "dry-run"]
"""The heading under which a report lists an object."""
STATUSES: tuple[Status, ...] = get_args(Status)

GROUPS_IN_A_SUMMARY = 10
"""A summary has a line for this many of the largest groups, so that it fits into a chat message."""
OVERDUE_AFTER = 10 * MINUTE
"""An object whose time has passed by this many seconds is no longer shown as upcoming."""

_STATUS_BY_TROUBLED_STATE: dict[ObjectState, Status] = {
    ObjectState.BLOCKED: "blocked",
    ObjectState.REFUSED: "stuck",
    ObjectState.STUCK: "stuck",
    ObjectState.AWAITING_APPROVAL: "held",
    ObjectState.HELD: "held",
}
_SIZE_PREFIX_BY_STATUS = {"deleted": "freed", "upcoming": "toFree"}
"""Sizes are added up only for these statuses, under keys that start with these prefixes."""
_STATUS_IN_WORDS = {"upcoming": "due within a day", "dry-run": "in dry run"}


class ReportRow(About):
    """One object in a report, or one job that has no object yet. `report` makes it, and `ReportTotals` counts it."""

    status: Status
    action: str
    rule: str | None = None
    time: str | None = None
    """When the object went, will go, or would have gone."""
    reason: str
    freed: dict[str, int] = Field(default={})
    """The storage, CPU and memory that the object's deletion frees."""


def upcoming(
    ledger: Ledger, policy: Policy | None, wanted: AuditFilter, after: str = "", visible: Visible = everything
) -> Iterator[ObjectRecord]:
    """Yield the records of the objects that have a time to go, the soonest first.

    A time that was given by an earlier policy, which `policy` might decide otherwise, is left out until the object has
    been looked at again.
    """

    @cache
    def is_outdated(digest: str, action: str, cluster: str) -> bool:
        deciding_policy = policy if policy and digest == policy.digest else ledger.policies.get(digest)
        if not (deciding_policy and policy):
            return False
        return not deciding_policy.decides_alike(policy, ACTIONS[action].section, cluster)

    now = ledger.store.now()
    for record in objects.records(ledger, _query_for(wanted, due_after=now - OVERDUE_AFTER), after, visible):
        would_have_gone = record.dry_run and (record.due or 0) <= now
        if not record.plan or would_have_gone:
            continue
        if not is_outdated(record.plan.policy, record.place.action, record.place.cluster):
            yield record


def upcoming_page(
    ledger: Ledger,
    policy: Policy | None,
    wanted: AuditFilter,
    limit: int,
    after: str = "",
    visible: Visible = everything,
) -> EntryPage:
    """Return up to `limit` upcoming objects that follow the position `after`."""
    return objects.first_page(upcoming(ledger, policy, wanted, after, visible), limit)


def report(
    ledger: Ledger,
    policy: Policy | None,
    since: float,
    until: float,
    wanted: AuditFilter | None = None,
    visible: Visible = everything,
    archive_errors: list[str] | None = None,
) -> Iterator[ReportRow]:
    """Yield a row for each object that is in trouble now, went after the time `since`, or goes by the time `until`.

    An object can be in several sources. It gets only its first row, so trouble comes before a deletion, a deletion
    before a time to go, and that before a dry run's verdict.

    The archive is read only for a caller that gives `archive_errors`. If it is away, that list says so once all rows
    have been read. The daily digest gives none, as every other message would wait with it.
    """
    wanted = wanted or AuditFilter()
    troubled = objects.records(ledger, _query_for(wanted, states=list(_STATUS_BY_TROUBLED_STATE)))
    due_in_time = takewhile(lambda record: (record.due or 0) <= until, upcoming(ledger, policy, wanted))
    if archive_errors is None:
        writes = without_archive(ledger).audit.newest_first(since)
    else:
        writes = noting_gaps(ledger.audit.newest_first(since), archive_errors)
    deletions = (record for record in writes if record.is_the_deletion)
    rows = chain(
        map(_row_from_object_record, troubled),
        _rows_from_jobs(ledger),
        (_row_from_audit_record(record, "deleted") for record in deletions),
        map(_row_from_object_record, due_in_time),
        (_row_from_audit_record(record, "dry-run") for record in ledger.dry_runs.newest_first(since)),
    )

    comebacks = ledger.comebacks.all()
    seen_uids: set[str] = set()
    for row in rows:
        if row.uid not in seen_uids and wanted.admits(row) and visible(row.action, row):
            if row.uid:
                seen_uids.add(row.uid)
            # Deleting what something makes again saves nothing.
            yield row.model_copy(update={"freed": {}}) if key_of(row) in comebacks else row


def _query_for(wanted: AuditFilter, states: Sequence[ObjectState] = (), due_after: float | None = None) -> Query:
    return Query(
        states=states,
        cluster=wanted.cluster,
        namespace=wanted.namespace,
        owner=wanted.owner,
        rule=wanted.rule,
        due_after=due_after,
    )


def _row_from_audit_record(record: AuditRecord, status: Status) -> ReportRow:
    reason = record.evidence
    if record.result.startswith(UNKNOWN):
        reason += "; its request got no answer, so it may not have gone"
    return ReportRow(
        status=status,
        action=record.action,
        rule=record.rule,
        time=record.time,
        reason=reason,
        freed=record.freed,
        **record.identifying_fields(),
    )


def _row_from_object_record(record: ObjectRecord) -> ReportRow:
    assert record.state and record.plan
    status = _STATUS_BY_TROUBLED_STATE.get(record.state, "upcoming")
    # In dry run nothing is really about to go, or held back. But what blocks an object is still worth mending.
    if record.dry_run and status in ("upcoming", "held"):
        status = "dry-run"
    return ReportRow(
        status=status,
        action=record.place.action,
        rule=record.rule,
        time=format_time(record.due) if record.due else None,
        reason=record.reason,
        freed=record.plan.freed,
        **record.about().identifying_fields(),
    )


def _rows_from_jobs(ledger: Ledger) -> Iterator[ReportRow]:
    """Yield the work that needs a person and has come to no object yet, such as an apply or a sweep.

    A parked job counts as stuck, because it too goes on only with a person's help.
    """
    for job in ledger.jobs.in_states(State.PARKED, State.HELD):
        if job.event.dry_run or batch_objects(job):
            continue
        status: Status = "held" if job.state is State.HELD else "stuck"
        target = job.result(Outcome.HELD, job.summary.problem or job.summary.reason)
        yield ReportRow(status=status, action=job.event.action, reason=target.reason, **target.identifying_fields())


class ReportTotals:
    """Adds up a report's rows, overall and by group. Whatever presents a report makes one.

    Each set of sums is a Counter. It has the number of rows under each status, and the sizes that were or will be freed
    under the keys that `size_key` makes.
    """

    def __init__(self, by: By) -> None:
        self.by = by
        self.overall = Counter[str]()
        self._sums_by_group = defaultdict[str | None, Counter[str]](Counter)

    def add(self, row: ReportRow) -> None:
        amounts: dict[str, int] = {row.status: 1}
        if prefix := _SIZE_PREFIX_BY_STATUS.get(row.status):
            for measure, size in row.freed.items():
                amounts[size_key(prefix, measure)] = size
        # With `place`, a Namespace is counted together with its contents.
        group = row.home_namespace if self.by == "namespace" else getattr(row, self.by)
        self.overall.update(amounts)
        self._sums_by_group[group].update(amounts)

    def groups(self) -> list[tuple[str | None, Counter[str]]]:
        """Return each group's name and sums, the group with the most rows first. None names the rows with no group."""

        def largest_first(group: tuple[str | None, Counter[str]]) -> tuple[int, str]:
            name, sums = group
            row_count = sum(sums[status] for status in STATUSES)
            return -row_count, name or ""

        return sorted(self._sums_by_group.items(), key=largest_first)


def report_json(
    rows: Iterable[ReportRow], by: By, since: float, until: float, limit: int, errors: list[str]
) -> dict[str, Any]:
    """Return what `deadhead report -o json` prints.

    Each status lists its first `limit` rows, or all of them if `limit` is 0. The totals always cover all rows.
    `errors` is the list that `report` fills as the rows are read.
    """
    totals = ReportTotals(by)
    rows_by_status: dict[Status, list[dict[str, Any]]] = {status: [] for status in STATUSES}
    for row in rows:
        totals.add(row)
        listed_rows = rows_by_status[row.status]
        if limit == 0 or len(listed_rows) < limit:
            listed_rows.append(row.model_dump(exclude={"status"}))

    document: dict[str, Any] = {
        "since": format_time(since),
        "until": format_time(until),
        "by": by,
        "totals": _sums_json(totals.overall),
        "groups": [{by: name} | _sums_json(sums) for name, sums in totals.groups()],
    }
    for status, listed_rows in rows_by_status.items():
        document[_json_key(status)] = listed_rows
    document["errors"] = errors
    return document


def _sums_json(sums: Counter[str]) -> dict[str, Any]:
    counts = {_json_key(status): sums[status] for status in STATUSES}
    sizes = {prefix: sizes_in(sums, prefix) for prefix in _SIZE_PREFIX_BY_STATUS.values()}
    return counts | sizes


def _json_key(status: Status) -> str:
    return to_camel(status.replace("-", "_"))


def summary(rows: list[ReportRow]) -> list[str]:
    """Sum up one day's report in a few lines, for the daily digest. Return no lines if there is nothing to tell."""
    if not rows:
        return []
    has_several_owners = len({row.owner for row in rows}) > 1
    totals = ReportTotals("owner" if has_several_owners else "rule")
    for row in rows:
        totals.add(row)

    lines = [f"The last day: {_describe_sums(totals.overall)}"]
    for name, sums in totals.groups()[:GROUPS_IN_A_SUMMARY]:
        label = f"{totals.by} {name}" if name else f"no {totals.by}"
        lines.append(f"{label}: {_describe_sums(sums)}")
    return lines


def _describe_sums(sums: Counter[str]) -> str:
    counts = [f"{sums[status]:,} {_STATUS_IN_WORDS.get(status, status)}" for status in STATUSES if sums[status]]
    text = ", ".join(counts)
    if freed := describe_amounts(sizes_in(sums, "freed")):
        text += f"; freed {freed}"
    return text


def sizes_in(sums: Counter[str], prefix: str) -> dict[str, int]:
    """Pick the sizes with the prefix `freed` or `toFree` out of a set of sums, and return them by measure."""
    return {measure: sums[size_key(prefix, measure)] for measure in MEASURES}


def size_key(prefix: str, measure: str) -> str:
    """Return the key of a size in a set of sums, such as `freedStorageBytes`."""
    return prefix + measure[0].upper() + measure[1:]
