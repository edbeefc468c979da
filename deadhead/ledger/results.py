"""What a sender sees of its event: the results of one pass of a job, and of the jobs that it started."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import orjson
from pydantic import BaseModel

from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import Job, Kind, State
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.store import Store
from deadhead.schema.results import ObjectResult, Outcome, Result

LIFETIME = DAY
"""Counted from the job's end. Until then a report lasts as long as a held job does."""
OPEN_LIFETIME = 30 * DAY

Fields = dict[str | bytes, str | bytes]
May = Callable[[str, str], bool]
"""Whether the findings of a job with this action and cluster may be shown."""

# The state of several jobs together is the first of these that any of them is in.
_PRECEDENCE = (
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


_PARTS = keys.REPORT, keys.FINDINGS, keys.CHILD_REPORTS


def _subject(result: Result) -> str:
    return f"{result.cluster}/{result.kind}/{result.namespace or ''}/{result.name or ''}"


def _of_entry(entry_id: str) -> list[str]:
    """The keys that lead from an event's id to its report, and say who may read that."""
    return [keys.RECEIPT.of(entry_id), keys.EVENT_SCOPE.of(entry_id)]


@dataclass
class Findings:
    """What one step has to tell. A later result about an object replaces an earlier one."""

    results: dict[str, Result] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    target: Result | None = None
    """Any result about the job's own target, whose group an event does not name."""

    @staticmethod
    def of(result: Result) -> "Findings":
        return Findings({_subject(result): result})

    def add(self, result: Result) -> None:
        subject = _subject(result)
        if isinstance(result, ObjectResult) and result.group and not (self.target and subject == _subject(self.target)):
            subject += f" {result.group}"
        self.results[subject] = result


class Status(BaseModel):
    """Where an event's work stands."""

    id: str
    """The event's id on the stream."""
    job: str | None = None
    """The job that took it in, as the audit log and Flower name it."""
    state: State
    results: list[Result] = []
    errors: list[str] = []
    details: dict[str, Any] = {}
    """Whatever else the chain has to show, such as a diff."""

    @property
    def settled(self) -> bool:
        """Nothing more will happen until a time is reached or a person acts."""
        return not self.state.active


class Reports:
    def __init__(self, store: Store) -> None:
        self._redis = store.redis

    def link(self, pipe: Pipeline, entry_id: str, report: str) -> None:
        pipe.set(keys.RECEIPT.of(entry_id), report, ex=OPEN_LIFETIME)
        pipe.hset(keys.REPORT.of(report), "entry", entry_id).expire(keys.REPORT.of(report), OPEN_LIFETIME)

    def forget(self, pipe: Pipeline, report: str) -> None:
        entry_id = self._redis.hget(keys.REPORT.of(report), "entry") or ""
        pipe.delete(*(part.of(report) for part in _PARTS), *_of_entry(entry_id))

    def alias(self, entry_id: str, first_id: str) -> None:
        """Makes an event answer with the report of the earlier one whose idempotency key it repeats."""
        self._redis.set(keys.ALIAS.of(entry_id), first_id, ex=LIFETIME)

    def first_id(self, entry_id: str) -> str:
        return str(self._redis.get(keys.ALIAS.of(entry_id)) or entry_id)

    def never_ran(self, entry_id: str) -> None:
        """Marks an event on the stream as cancelled. A worker that takes it in first replaces the mark."""
        pipe = self._redis.pipeline().set(keys.RECEIPT.of(entry_id), entry_id, ex=LIFETIME, nx=True)
        pipe.hset(keys.REPORT.of(entry_id), "state", State.CANCELLED).expire(keys.REPORT.of(entry_id), LIFETIME)
        pipe.execute()

    def report_of(self, entry_id: str) -> str | None:
        found: str | None = self._redis.get(keys.RECEIPT.of(entry_id))
        return found

    def show(self, pipe: Transaction, job: Job) -> None:
        problem = job.result(Outcome.FAILED, job.summary.problem).model_dump_json() if job.summary.problem else ""
        lifetime = LIFETIME if job.state.ended else OPEN_LIFETIME
        head: Fields = {"job": job.id, "action": job.event.action, "cluster": job.cluster}
        for report in job.reports:
            pipe.hset(keys.REPORT.of(report), mapping=head | {"state": job.state, "problem": problem})
            for part in _PARTS:
                pipe.expire(part.of(report), lifetime)
            if job.state.ended:
                pipe.read("HGET", keys.REPORT.of(report), "entry", then=self._expire_with_its_report)
        if job.next_report:
            pipe.hset(keys.REPORT.of(job.next_report), mapping=head | {"state": State.QUEUED})
            pipe.expire(keys.REPORT.of(job.next_report), OPEN_LIFETIME)

    def add(self, pipe: Pipeline, job: Job, findings: Findings) -> None:
        if not job.reports:
            return
        fields: Fields = {
            **{f"result {subject}": result.model_dump_json() for subject, result in findings.results.items()},
            **{f"error {error}": "" for error in findings.errors},
            **{f"detail {name}": orjson.dumps(value) for name, value in findings.details.items()},
        }
        pairs = iter(fields.items())
        while share := dict(islice(pairs, 1000)):
            for report in job.reports:
                pipe.hset(keys.FINDINGS.of(report), mapping=share)

    def adopt(self, pipe: Pipeline, parent: Job, child_report: str) -> None:
        for report in parent.reports:
            pipe.sadd(keys.CHILD_REPORTS.of(report), child_report).expire(keys.CHILD_REPORTS.of(report), OPEN_LIFETIME)

    def clear(self, pipe: Pipeline, job: Job) -> None:
        """A new pass starts with a clean page, unless it goes on with what its last pass has left."""
        for report in job.reports:
            if job.kind is not Kind.RECONCILE:
                pipe.hdel(keys.FINDINGS.of(report), f"result {_subject(job.result(Outcome.HELD, ''))}")
            else:
                pipe.delete(keys.FINDINGS.of(report), keys.CHILD_REPORTS.of(report))

    def states(self, roots: Iterable[str]) -> dict[str, dict[str, str]]:
        """The job, state and problem of each report, and of all beneath them."""
        found: dict[str, dict[str, str]] = {}
        level = list(dict.fromkeys(roots))
        while level:
            pipe = self._redis.pipeline()
            for report in level:
                pipe.hgetall(keys.REPORT.of(report)).smembers(keys.CHILD_REPORTS.of(report))
            replies = pipe.execute()
            found |= {report: head for report, head in zip(level, replies[::2], strict=True) if head}
            level = list(set().union(*replies[1::2]) - found.keys())
        return found

    def status(self, entry_id: str, report: str, *, brief: bool = False, may: May | None = None) -> Status | None:
        """None once the report has expired. A `brief` one has no findings, and is cheap to poll."""
        if not (heads := self.states([report])):
            return None
        present = {head["state"] for head in heads.values()}
        state = next(state for state in _PRECEDENCE if state in present)
        status = Status(id=entry_id, job=heads[report].get("job"), state=state)
        if may:
            heads = {name: head for name, head in heads.items() if may(head.get("action", ""), head.get("cluster", ""))}
        if not brief:
            self._fill(status, heads)
        return status

    def _expire_with_its_report(self, entry_id: str | None) -> None:
        if entry_id:
            pipe = self._redis.pipeline()
            for name in _of_entry(entry_id):
                pipe.expire(name, LIFETIME)
            pipe.execute()

    def _fill(self, status: Status, heads: dict[str, dict[str, str]]) -> None:
        pipe = self._redis.pipeline(transaction=False)
        for report in heads:
            pipe.hgetall(keys.FINDINGS.of(report))
        results: dict[str, Result] = {}
        for head, findings in zip(heads.values(), pipe.execute(), strict=True):
            for field_name, value in findings.items():
                match field_name.split(" ", 1):
                    case ["result", subject]:
                        results[subject] = Result.model_validate_json(value)
                    case ["error", error]:
                        status.errors.append(error)
                    case ["detail", name]:
                        status.details[name] = orjson.loads(value)
            if head.get("problem"):
                failure = Result.model_validate_json(head["problem"])
                if failure.name:
                    results[_subject(failure)] = failure
                else:
                    status.errors.append(f"{failure.action}: {failure.reason}")
        status.results = [results[subject] for subject in sorted(results)]
        status.errors = sorted(set(status.errors))
