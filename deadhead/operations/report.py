"""Reports what went and what will go, and what is held, blocked, stuck or only in dry run.

A report reads only the ledger. `report` yields one `ReportRow` for each object, from the object records, the jobs, the
audit log and the log of dry runs. `report_savings` gives each row its share of the savings, and `ReportTotals` adds
rows up. `report_json` and `summary` present them for programs and for the daily digest, and `deadhead report` draws its
own tables.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import Any, Literal, get_args

from pydantic import Field
from pydantic.alias_generators import to_camel

from deadhead.base.iterators import batched
from deadhead.base.times import MINUTE, format_time
from deadhead.kube.objects import SHOOT
from deadhead.ledger import Ledger
from deadhead.ledger.audit import UNKNOWN, AuditFilter, AuditRecord
from deadhead.ledger.objects.record import ObjectRecord, ObjectState
from deadhead.ledger.queue.job import State
from deadhead.operations import objects
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.job_contents import batch_objects
from deadhead.operations.objects import EntryPage, Query
from deadhead.operations.report_savings import ReportSavings
from deadhead.operations.subjects import Visible, everything
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import About, Outcome
from deadhead.schema.savings import Prices, Savings, SavingsTotal, priced

By = Literal["cluster", "namespace", "owner", "rule"]
"""What a report's totals can be grouped by."""
Status = Literal["deleted", "upcoming", "held", "blocked", "stuck", "dry-run", "deleting"]
"""The heading under which a report lists an object."""
STATUSES: tuple[Status, ...] = get_args(Status)

GROUPS_IN_A_SUMMARY = 10
"""A summary has a line for this many of the largest groups, so that it fits into a chat message."""
OVERDUE_AFTER = 10 * MINUTE
"""An object whose time has passed by this many seconds is no longer shown as upcoming."""
VERDICTS_AT_ONCE = 500
"""The object records for this many verdicts of dry runs are read together."""

_STATUS_BY_TROUBLED_STATE: dict[ObjectState, Status] = {
    ObjectState.BLOCKED: "blocked",
    ObjectState.REFUSED: "stuck",
    ObjectState.STUCK: "stuck",
    ObjectState.DELETING: "deleting",
    ObjectState.AWAITING_APPROVAL: "held",
    ObjectState.HELD: "held",
}
_STATUS_IN_WORDS = {"upcoming": "due within a day", "dry-run": "in dry run", "deleting": "still being deleted"}


class ReportRow(About):
    """One object in a report, or one job that has no object yet. `report` makes it, and `ReportTotals` counts it."""

    status: Status
    action: str
    rule: str | None = None
    time: str | None = None
    """When the object went, will go, or would have gone."""
    reason: str
    freed: dict[str, int | float] = Field(default={})
    """What the object's deletion has freed or will free, with `monthlyCost` if there are prices.

    For the statuses `deleted` and `upcoming`, it leaves out what another row has, so those rows add up.
    """
    retained: dict[str, int] = Field(default={})
    """The bytes of each disk that outlives the deletion and is still billed, by its PersistentVolume's name."""
    is_accepted: bool = Field(default=False, exclude=True)
    """The cluster has accepted the deletion, whether or not the object has gone."""

    def with_savings(self, savings: Savings, prices: Prices | None) -> "ReportRow":
        if not (savings.freed or savings.retained):
            return self
        return self.model_copy(update={"freed": priced(savings.freed, prices), "retained": savings.retained})


def upcoming(
    ledger: Ledger, policy: Policy | None, wanted: AuditFilter, after: str = "", visible: Visible = everything
) -> Iterator[ObjectRecord]:
    """Yield the records of the objects that have a time to go, the soonest first.

    A time that was given by an earlier policy, which `policy` might decide otherwise, is left out until the object has
    been looked at again.
    """
    is_outdated = outdated_plan_test(ledger, policy)
    now = ledger.store.now()
    for record in objects.records(ledger, _query_for(wanted, due_after=now - OVERDUE_AFTER), after, visible):
        would_have_gone = record.dry_run and (record.due or 0) <= now
        if not record.plan or would_have_gone:
            continue
        if not is_outdated(record.plan.policy, record.place.action, record.place.cluster):
            yield record


def outdated_plan_test(ledger: Ledger, policy: Policy | None) -> Callable[[str, str, str], bool]:
    """Make a test of whether `policy` might change a plan. It takes the plan's digest, action and cluster."""

    @cache
    def is_outdated(digest: str, action: str, cluster: str) -> bool:
        deciding_policy = policy if policy and digest == policy.digest else ledger.policies.get(digest)
        if not (deciding_policy and policy):
            return False
        return not deciding_policy.decides_alike(policy, ACTIONS[action].section, cluster)

    return is_outdated


def upcoming_page(
    ledger: Ledger,
    policy: Policy | None,
    wanted: AuditFilter,
    limit: int,
    after: str = "",
    visible: Visible = everything,
) -> EntryPage:
    """Return up to `limit` upcoming objects that follow the position `after`."""
    return objects.first_page(upcoming(ledger, policy, wanted, after, visible), limit, ledger.policies.prices(policy))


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
    prices = ledger.policies.prices(policy)
    seen_uids: set[str] = set()

    def is_listed(row: ReportRow) -> bool:
        """Tell whether the row is wanted and is its object's first, and remember that the object has one."""
        if row.uid in seen_uids or not (wanted.admits(row) and visible(row.action, row)):
            return False
        if row.uid:
            seen_uids.add(row.uid)
        return True

    # What is in trouble. An object that is leaving waits for its audit record, which has the disks that it leaves.
    leaving: dict[str | None, ReportRow] = {}
    for record in objects.records(ledger, _query_for(wanted, states=list(_STATUS_BY_TROUBLED_STATE))):
        row = _row_from_object_record(record)
        if not (record.plan and is_listed(row)):
            continue
        if row.is_accepted:
            leaving[row.uid] = row
        elif record.state is ObjectState.REFUSED:
            yield row
        else:
            yield row.with_savings(record.plan.savings, prices)
    yield from filter(is_listed, _rows_from_jobs(ledger))

    # What went.
    savings = ReportSavings(ledger, _still_there(ledger))
    if archive_errors is None:
        writes = without_archive(ledger).audit.newest_first(since)
    else:
        writes = noting_gaps(ledger.audit.newest_first(since), archive_errors)
    for write in writes:
        savings.note_write(write)
        if not write.is_the_deletion:
            continue
        if write.uid in leaving:
            yield leaving.pop(write.uid).with_savings(savings.of_deletion(write), prices)
        elif is_listed(row := _row_from_audit_record(write, "deleted")):
            yield row.with_savings(savings.of_deletion(write), prices)
    yield from leaving.values()

    # What will go. A Namespace can come after its contents, so all are read before the first is yielded.
    due_in_time = takewhile(lambda record: (record.due or 0) <= until, upcoming(ledger, policy, wanted))
    listed = [record for record in due_in_time if is_listed(_row_from_object_record(record))]
    shares = savings.of_upcoming([record for record in listed if record.is_upcoming])
    for record in listed:
        share = record.plan.savings if record.plan and record.dry_run else shares.get(record.place.uid, Savings())
        yield _row_from_object_record(record).with_savings(share, prices)

    yield from filter(is_listed, _rows_from_dry_runs(ledger, policy, since, prices))


def _rows_from_dry_runs(
    ledger: Ledger, policy: Policy | None, since: float, prices: Prices | None
) -> Iterator[ReportRow]:
    """Yield what dry runs would have deleted, unless a person or a real run has decided otherwise since."""
    now = ledger.store.now()

    @cache
    def is_enforced_now(cluster: str, action: str, rule: str) -> bool:
        return policy is not None and not policy.why_dry_run(cluster, ACTIONS[action].section, rule)

    for verdicts in batched(ledger.dry_runs.newest_first(since), VERDICTS_AT_ONCE):
        records = ledger.objects.get_all({verdict.uid for verdict in verdicts if verdict.uid})
        for verdict in verdicts:
            row = _row_from_audit_record(verdict, "dry-run").with_savings(verdict.savings, prices)
            record = records.get(verdict.uid or "")
            if record and record.state:
                if record.dry_run and not record.rejection and (record.due or 0) <= now:
                    yield row
            elif not is_enforced_now(verdict.cluster, verdict.action, verdict.rule):
                # The ledger cannot tell whether the object has gone by itself, or is kept now.
                yield row.model_copy(update={"reason": f"no longer listed as due; in the dry run: {row.reason}"})


def _still_there(ledger: Ledger) -> set[str]:
    """Return the UIDs of the objects that a deletion has not removed yet, whatever the report is narrowed to.

    A shoot can be in any trouble after Kyma has accepted its deletion, whose audit record may be about a Runtime.
    """
    leaving = Query(states=[state for state in ObjectState if state.is_leaving])
    troubled_shoots = Query(states=list(_STATUS_BY_TROUBLED_STATE), kind=SHOOT.kind)
    return {record.place.uid for query in (leaving, troubled_shoots) for record in objects.records(ledger, query)}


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
        is_accepted=status == "deleted",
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
        is_accepted=record.state.is_leaving,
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


class Sums:
    """The totals of some rows. `ReportTotals` has one for all rows, and one for each group."""

    def __init__(self, prices: Prices | None) -> None:
        self.counts = Counter[str]()
        """The number of rows with each status."""
        self.past = SavingsTotal(prices)
        """What deletions have freed, and the disks that they have left."""
        self.upcoming = SavingsTotal(prices)

    def add(self, row: ReportRow) -> None:
        self.counts[row.status] += 1
        if not (row.freed or row.retained):
            return
        if row.is_accepted:
            self.past.add(row.freed, row.retained, row.cluster, row.subject)
        elif row.status == "upcoming":
            self.upcoming.add(row.freed, row.retained, row.cluster, row.subject)


class ReportTotals:
    """Adds up a report's rows, overall and by group. Whatever presents a report makes one."""

    def __init__(self, by: By, prices: Prices | None) -> None:
        self.by = by
        self.overall = Sums(prices)
        self._sums_by_group = defaultdict[str | None, Sums](lambda: Sums(prices))

    def add(self, row: ReportRow) -> None:
        # With `home_namespace`, a Namespace is counted together with its contents.
        group = row.home_namespace if self.by == "namespace" else getattr(row, self.by)
        self.overall.add(row)
        self._sums_by_group[group].add(row)

    def groups(self) -> list[tuple[str | None, Sums]]:
        """Return each group's name and sums, the group with the most rows first. None names the rows with no group."""

        def largest_first(group: tuple[str | None, Sums]) -> tuple[int, str]:
            name, sums = group
            return -sums.counts.total(), name or ""

        return sorted(self._sums_by_group.items(), key=largest_first)


def report_json(
    rows: Iterable[ReportRow], by: By, since: float, until: float, limit: int, errors: list[str], prices: Prices | None
) -> dict[str, Any]:
    """Return what `deadhead report -o json` prints.

    Each status lists its first `limit` rows, or all of them if `limit` is 0. The totals and the retained disks always
    cover all rows. `errors` is the list that `report` fills as the rows are read.
    """
    totals = ReportTotals(by, prices)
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
        "currency": totals.overall.past.currency,
        "totals": _sums_json(totals.overall),
        "groups": [{by: name} | _sums_json(sums) for name, sums in totals.groups()],
        "retained": totals.overall.past.disks_json(),
    }
    for status, listed_rows in rows_by_status.items():
        document[_json_key(status)] = listed_rows
    document["errors"] = errors
    return document


def _sums_json(sums: Sums) -> dict[str, Any]:
    counts = {_json_key(status): sums.counts[status] for status in STATUSES}
    savings = {
        "freed": sums.past.priced_freed(),
        "toFree": sums.upcoming.priced_freed(),
        "retained": sums.past.priced_retained(),
    }
    return counts | savings


def _json_key(status: Status) -> str:
    return to_camel(status.replace("-", "_"))


def summary(rows: list[ReportRow], prices: Prices | None) -> list[str]:
    """Sum up one day's report in a few lines, for the daily digest. Return no lines if there is nothing to tell."""
    if not rows:
        return []
    has_several_owners = len({row.owner for row in rows}) > 1
    totals = ReportTotals("owner" if has_several_owners else "rule", prices)
    for row in rows:
        totals.add(row)

    lines = [f"The last day: {_describe_sums(totals.overall)}"]
    if left := totals.overall.past.describe_retained():
        lines.append(f"Still billed: {left}")
    if to_be_left := totals.overall.upcoming.describe_retained():
        lines.append(f"Will stay billed: {to_be_left}")
    for name, sums in totals.groups()[:GROUPS_IN_A_SUMMARY]:
        label = f"{totals.by} {name}" if name else f"no {totals.by}"
        lines.append(f"{label}: {_describe_sums(sums)}")
    return lines


def _describe_sums(sums: Sums) -> str:
    counts = sums.counts
    text = ", ".join(
        f"{counts[status]:,} {_STATUS_IN_WORDS.get(status, status)}" for status in STATUSES if counts[status]
    )
    if freed := sums.past.describe_freed():
        text += f"; freed {freed}"
    if to_free := sums.upcoming.describe_freed():
        text += f"; will free {to_free}"
    return text
