"""What went and what will, and what is held, blocked, stuck or only dry. It reads the ledger alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice, takewhile
from typing import Any, Literal, get_args

from pydantic import Field
from pydantic.alias_generators import to_camel

from deadhead.base.text import amount
from deadhead.base.times import format_time
from deadhead.kube.sizes import MEASURES
from deadhead.ledger import Ledger
from deadhead.ledger.audit import UNKNOWN, Filter, Record
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.upcoming import Entry
from deadhead.operations.subjects import Visible, everything
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import About, Outcome, result_for

By = Literal["cluster", "namespace", "owner", "rule"]
Status = Literal["deleted", "upcoming", "held", "blocked", "stuck", "dry-run"]
STATUSES: tuple[Status, ...] = get_args(Status)
GROUPS_IN_A_SUMMARY = 10


class Row(About):
    status: Status
    action: str
    rule: str | None = None
    time: str | None = None
    """When it went, will go, or would have gone."""
    reason: str
    freed: dict[str, int] = Field(default={})


def upcoming(ledger: Ledger, policy: Policy | None, wanted: Filter, after: str = "") -> Iterator[Entry]:
    """Soonest first. A time that another policy gave is left out until the object has been looked at again."""

    @cache
    def is_dry(digest: str, section: str | None, cluster: str, rule: str) -> bool | None:
        earlier = policy if policy and digest == policy.digest else ledger.policies.get(digest)
        if earlier and policy and not earlier.decides_alike(policy, section, cluster):
            return None
        return bool((known := policy or earlier) and known.why_dry_run(cluster, section, rule))

    narrowest = {"namespace": wanted.namespace, "owner": wanted.owner, "rule": wanted.rule, "cluster": wanted.cluster}
    for entry in ledger.upcoming.soonest_first(after, **narrowest):
        if entry.outcome is Outcome.BLOCKED:  # It has no time to go.
            continue
        dry_run = is_dry(entry.policy, ACTIONS[entry.action].section, entry.cluster, entry.rule or "")
        if dry_run is not None and wanted.admits(entry):
            yield entry.model_copy(update={"dry_run": True}) if dry_run else entry


def upcoming_page(
    ledger: Ledger, policy: Policy | None, wanted: Filter, limit: int, after: str = "", visible: Visible = everything
) -> tuple[list[Entry], str | None]:
    """With the `after` of the next page."""
    found = list(
        islice((each for each in upcoming(ledger, policy, wanted, after) if visible(each.action, each)), limit + 1)
    )
    return found[:limit], found[limit - 1].position if len(found) > limit else None


def report(
    ledger: Ledger,
    policy: Policy | None,
    since: float,
    until: float,
    wanted: Filter | None = None,
    visible: Visible = everything,
) -> Iterator[Row]:
    """Each object once, under the first that applies of blocked, stuck, held, deleted, upcoming and dry-run."""
    wanted, seen, end = wanted or Filter(), set[str](), format_time(until)
    ahead = takewhile(lambda each: (each.due or "") <= end, upcoming(ledger, policy, wanted))
    deletions = (each for each in ledger.audit.newest_first(since) if each.may_have_deleted)
    # A stuck job is queued and running each time that it looks again.
    jobs = ledger.jobs.having(State.STUCK, State.PARKED, State.HELD, State.QUEUED, State.RUNNING)
    waiting = (each for each in jobs if not each.state.active or each.outcome is Outcome.STUCK)
    rows = chain(
        map(_blocked, ledger.upcoming.blocked()),
        (row for job in waiting for row in _waiting(ledger, job)),
        (_recorded(each, "deleted") for each in deletions),
        map(_ahead, ahead),
        (_recorded(each, "dry-run") for each in ledger.dry_runs.newest_first(since)),
    )
    for row in rows:
        if row.uid not in seen and wanted.admits(row) and visible(row.action, row):
            seen.update(filter(None, [row.uid]))
            yield row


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


def _blocked(entry: Entry) -> Row:
    return Row(status="blocked", action=entry.action, rule=entry.rule, reason=entry.reason, **entry.about())


def _ahead(entry: Entry) -> Row:
    status: Status = "dry-run" if entry.dry_run else "held" if entry.outcome is Outcome.HELD else "upcoming"
    fields = {"action": entry.action, "rule": entry.rule, "time": entry.due, "freed": entry.freed}
    return Row(status=status, reason=entry.reason, **fields, **entry.about())


def _waiting(ledger: Ledger, job: Job) -> Iterator[Row]:
    """A parked job counts as stuck: it too goes on only with a person's help."""
    status: Status = "held" if job.state is State.HELD else "stuck"
    objects, reason = job.objects, job.problem or job.reason
    # A batch's reason may be about any of its objects, and the reader may be allowed to see only one.
    shared = reason if len({each.place for each in job.named}) < 2 else f"see job {job.id}"
    results = [
        result_for("", job.cluster, each.obj, Outcome.HELD, (status == "held" and each.held) or shared, why=each.why)
        for each in objects
        if not (each.deleted_at and status == "held")
    ]
    for result in (results if objects else [job.result(Outcome.HELD, reason)]) if not job.event.dry_run else ():
        noted = ledger.upcoming.get(result.uid or "") if status == "held" else None
        fields: dict[str, Any] = {"action": job.event.action, "rule": result.rule or job.data.get("rule") or None}
        yield Row(status=status, reason=result.reason, time=noted and noted.due, **fields, **result.about())
