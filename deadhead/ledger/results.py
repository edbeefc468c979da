"""What a sender sees of its event: the results of one pass of a job, and of the jobs that this pass started.

Many events can merge into one job, and a job can have many passes. So results are kept in a report, apart from the job,
and each event has a receipt that names the report which answers it. A report is three keys:

| Key | Holds |
|---|---|
| `REPORT` | The header: the job's id, action, cluster, state and present problem, and the last event that was linked |
| `FINDINGS` | What the steps have found, in fields named `result SUBJECT`, `error TEXT` and `detail NAME` |
| `CHILD_REPORTS` | The reports of the jobs that this job has started |

A report is written in the transaction that changes its job. `Reports.status` gathers a report and all beneath it into
one `Status`. Nobody follows the watcher's events, so they get no report.

All senders of a pass share one report. An event that comes too late for the pass gets the job's `next_report`. If the
pass then has to wait, that report joins `job.reports`, so a job can have several.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import orjson
from pydantic import BaseModel

from deadhead.base.iterators import batched
from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import FOLLOWED_LIFETIME, OPEN_LIFETIME, Job, JobKind, State
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.store import Store
from deadhead.schema.results import ObjectResult, Outcome, Result

Header = dict[str, str]
"""The fields of a report's `REPORT` hash."""
MayRead = Callable[[str, str], bool]
"""Tells whether the caller may see the findings of a job with this action and cluster."""
_Fields = dict[str | bytes, str | bytes]

_REPORT_KEYS = (keys.REPORT, keys.FINDINGS, keys.CHILD_REPORTS)
_FIELDS_AT_ONCE = 1000
"""The most fields in one HSET, because a `Transaction` limits the length of a command."""
_STATE_PRECEDENCE = (
    State.RUNNING,
    State.QUEUED,
    State.RETRYING,
    State.WAITING,
    State.PARKED,
    State.STUCK,
    State.HELD,
    State.CANCELLED,
    State.SLEEPING,
    State.FINISHED,
)
"""The state of several jobs together is the first of these that any of the jobs is in."""


@dataclass
class Findings:
    """What one step has to tell its job's senders. The step's context collects it, and `Jobs.end_step` stores it."""

    results: dict[str, Result] = field(default_factory=dict)
    """The latest result about each object."""
    errors: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    target: Result | None = None
    """Any result about the job's own target. It lets `add` recognise the other results about that target."""

    @staticmethod
    def of(result: Result) -> "Findings":
        return Findings({_subject(result): result})

    def add(self, result: Result) -> None:
        """Add a result, in place of any earlier one about the same object."""
        subject = _subject(result)
        # Two API groups can have objects of the same kind and name, so the group is part of the subject. The job's
        # own target goes without it, because an event names no group, and so neither does `Job.result`.
        if isinstance(result, ObjectResult) and result.group:
            is_about_target = self.target is not None and subject == _subject(self.target)
            if not is_about_target:
                subject += f" {result.group}"
        self.results[subject] = result


class Status(BaseModel):
    """Where an event's work stands."""

    id: str
    """The event's id on the stream."""
    job: str | None = None
    """The job that took the event in, as the audit log and Flower name it."""
    state: State
    results: list[Result] = []
    errors: list[str] = []
    details: dict[str, Any] = {}
    """Whatever else the chain has to show, such as a diff."""

    @property
    def settled(self) -> bool:
        """Whether nothing more will happen until a time is reached or a person acts."""
        return not self.state.active


class Reports:
    """The part of the ledger that keeps reports. The queue writes them, and `Ledger.status` reads them.

    A method that takes a `pipe` only adds commands to that transaction.
    """

    def __init__(self, store: Store) -> None:
        self._redis = store.redis

    def link(self, pipe: Pipeline, entry_id: str, report: str) -> None:
        """Write an event's receipt, which says that this report answers the event."""
        pipe.set(keys.RECEIPT.of(entry_id), report, ex=OPEN_LIFETIME)
        pipe.hset(keys.REPORT.of(report), "entry", entry_id)
        pipe.expire(keys.REPORT.of(report), OPEN_LIFETIME)

    def forget(self, pipe: Pipeline, report: str) -> None:
        """Delete a report before its time, with the keys of the last event that was linked to it."""
        entry_id = self._redis.hget(keys.REPORT.of(report), "entry") or ""
        report_keys = [family.of(report) for family in _REPORT_KEYS]
        pipe.delete(*report_keys, *_event_keys(entry_id))

    def alias(self, entry_id: str, first_id: str) -> None:
        """Let an event be answered by the report of another, such as the event whose idempotency key it repeats."""
        self._redis.set(keys.ALIAS.of(entry_id), first_id, ex=FOLLOWED_LIFETIME)

    def first_id(self, entry_id: str) -> str:
        """Return the id of the event that answers for this one. Without an alias, that is the same id."""
        return str(self._redis.get(keys.ALIAS.of(entry_id)) or entry_id)

    def mark_cancelled(self, entry_id: str) -> None:
        """Give an event that is still on the stream a report which says that it was cancelled.

        If a worker takes the event in before it is withdrawn, that worker's receipt replaces this one.
        """
        report = entry_id
        pipe = self._redis.pipeline()
        pipe.set(keys.RECEIPT.of(entry_id), report, ex=FOLLOWED_LIFETIME, nx=True)
        pipe.hset(keys.REPORT.of(report), "state", State.CANCELLED)
        pipe.expire(keys.REPORT.of(report), FOLLOWED_LIFETIME)
        pipe.execute()

    def report_of(self, entry_id: str) -> str | None:
        """Return the id of the report that an event's receipt names, or None if there is no receipt."""
        report: str | None = self._redis.get(keys.RECEIPT.of(entry_id))
        return report

    def write_state(self, pipe: Transaction, job: Job) -> None:
        """Copy the job's state and present problem to the headers of its reports, and renew their expiry."""
        problem = ""
        if job.summary.problem:
            problem = job.result(Outcome.FAILED, job.summary.problem).model_dump_json()
        lifetime = FOLLOWED_LIFETIME if job.state.ended else OPEN_LIFETIME
        about_job: _Fields = {"job": job.id, "action": job.event.action, "cluster": job.cluster}
        for report in job.reports:
            pipe.hset(keys.REPORT.of(report), mapping=about_job | {"state": job.state, "problem": problem})
            for family in _REPORT_KEYS:
                pipe.expire(family.of(report), lifetime)
            if job.state.ended:
                pipe.read("HGET", keys.REPORT.of(report), "entry", then=self._expire_event_keys)
        if job.next_report:
            pipe.hset(keys.REPORT.of(job.next_report), mapping=about_job | {"state": State.QUEUED})
            pipe.expire(keys.REPORT.of(job.next_report), OPEN_LIFETIME)

    def add(self, pipe: Pipeline, job: Job, findings: Findings) -> None:
        """Add a step's findings to each of the job's reports."""
        if not job.reports:
            return
        fields: _Fields = {
            **{f"result {subject}": result.model_dump_json() for subject, result in findings.results.items()},
            **{f"error {error}": "" for error in findings.errors},
            **{f"detail {name}": orjson.dumps(value) for name, value in findings.details.items()},
        }
        for chunk in batched(fields.items(), _FIELDS_AT_ONCE):
            for report in job.reports:
                pipe.hset(keys.FINDINGS.of(report), mapping=dict(chunk))

    def add_child(self, pipe: Pipeline, parent: Job, child_report: str) -> None:
        """Let another job's report count as part of each of the parent's reports."""
        for report in parent.reports:
            pipe.sadd(keys.CHILD_REPORTS.of(report), child_report)
            pipe.expire(keys.CHILD_REPORTS.of(report), OPEN_LIFETIME)

    def clear_findings(self, pipe: Pipeline, job: Job) -> None:
        """Clear the job's reports for a new pass.

        A reconciling job starts afresh. Any other job goes on with what its last pass has left, so only the result
        about its own target is removed.
        """
        for report in job.reports:
            if job.kind is JobKind.RECONCILE:
                pipe.delete(keys.FINDINGS.of(report), keys.CHILD_REPORTS.of(report))
            else:
                target = _subject(job.result(Outcome.HELD, ""))
                pipe.hdel(keys.FINDINGS.of(report), f"result {target}")

    def headers(self, root: str) -> dict[str, Header]:
        """Return the header of a report and of all reports beneath it, by id. Each level takes one round trip."""
        found: dict[str, Header] = {}
        level = [root]
        while level:
            pipe = self._redis.pipeline()
            for report in level:
                pipe.hgetall(keys.REPORT.of(report))
                pipe.smembers(keys.CHILD_REPORTS.of(report))
            replies = pipe.execute()
            children: set[str] = set()
            for report, header, child_reports in zip(level, replies[::2], replies[1::2], strict=True):
                if header:
                    found[report] = header
                children.update(child_reports)
            level = list(children - found.keys())
        return found

    def status(self, entry_id: str, report: str, *, brief: bool = False, may: MayRead | None = None) -> Status | None:
        """Gather a report and those beneath it into one status. Return None once the report has expired.

        A `brief` status has no findings, and is cheap to poll. With `may`, the findings of the jobs that the caller may
        not see are left out, though those jobs still count for the state.
        """
        headers = self.headers(report)
        if not headers:
            return None
        states = {header["state"] for header in headers.values()}
        overall_state = next(state for state in _STATE_PRECEDENCE if state in states)
        status = Status(id=entry_id, job=headers[report].get("job"), state=overall_state)
        if may:
            headers = {
                report_id: header
                for report_id, header in headers.items()
                if may(header.get("action", ""), header.get("cluster", ""))
            }
        if not brief:
            self._add_findings(status, headers)
        return status

    def _expire_event_keys(self, entry_id: str | None) -> None:
        """Let an event's keys expire together with its report, whose job has just ended."""
        if entry_id:
            pipe = self._redis.pipeline()
            for key in _event_keys(entry_id):
                pipe.expire(key, FOLLOWED_LIFETIME)
            pipe.execute()

    def _add_findings(self, status: Status, headers: dict[str, Header]) -> None:
        pipe = self._redis.pipeline(transaction=False)
        for report in headers:
            pipe.hgetall(keys.FINDINGS.of(report))
        results: dict[str, Result] = {}
        for header, findings in zip(headers.values(), pipe.execute(), strict=True):
            for field_name, value in findings.items():
                match field_name.split(" ", 1):
                    case ["result", subject]:
                        results[subject] = Result.model_validate_json(value)
                    case ["error", error]:
                        status.errors.append(error)
                    case ["detail", name]:
                        status.details[name] = orjson.loads(value)
            # A job's present problem is shown as its object's result, or as an error if the job names no object.
            if header.get("problem"):
                failure = Result.model_validate_json(header["problem"])
                if failure.name:
                    results[_subject(failure)] = failure
                else:
                    status.errors.append(f"{failure.action}: {failure.reason}")
        status.results = [results[subject] for subject in sorted(results)]
        if any(header.get("action") == "object.restore" for header in headers.values()):
            status.results = failures_first(status.results)
        status.errors = sorted(set(status.errors))


def failures_first(results: Iterable[Result]) -> list[Result]:
    """Put the results of a restore in the order of reading: what has failed, what waits, and then the rest."""
    ranks = {Outcome.FAILED: 0, Outcome.BLOCKED: 1, Outcome.HELD: 1}
    return sorted(results, key=lambda result: ranks.get(result.outcome, 2))


def _subject(result: Result) -> str:
    """Name the object that a result is about."""
    return f"{result.cluster}/{result.kind}/{result.namespace or ''}/{result.name or ''}"


def _event_keys(entry_id: str) -> list[str]:
    """Return the keys that lead from an event's id to its report, and that say who may read the report."""
    return [keys.RECEIPT.of(entry_id), keys.EVENT_SCOPE.of(entry_id)]
