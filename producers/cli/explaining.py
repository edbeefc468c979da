"""Why an object went or stays: the rule's verdict now, the jobs about it, and the audit log."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NoReturn

import typer

from deadhead.errors import DeadheadError, InvalidInput
from deadhead.kube.cluster import Cluster
from deadhead.kube.fleet import Fleet
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.job import Job, State
from deadhead.outcomes import Outcome, Result, result_for
from deadhead.policy import Policy
from deadhead.protection import objection
from deadhead.surveys import surveys
from deadhead.text import printable
from deadhead.times import format_duration
from producers.cli.app import Format
from producers.cli.listing import job_json, print_jobs, print_records
from producers.cli.output import note, object_name, print_json
from producers.cli.planning import foresee

WRITES_SHOWN = 20
_NEVER = "time alone will not change that"
_UNDER_WAY = (State.HELD, State.PARKED, State.STUCK, State.RETRYING, State.WAITING)


@dataclass(frozen=True)
class Subject:
    """An object as a person names it: `shoot/dev-1`, `configmaps/settings`."""

    kind: str
    name: str
    namespace: str | None

    @staticmethod
    def parse(text: str, namespace: str | None) -> "Subject":
        kind, _, name = text.partition("/")
        if not kind.strip() or not name.strip() or "/" in name:
            raise InvalidInput(f"{text!r:.80} is not KIND/NAME, such as shoot/dev-1")
        return Subject(kind, name, namespace)

    def __str__(self) -> str:
        return object_name(self.kind, self.namespace, self.name)

    def is_in(self, record: Record) -> bool:
        kind = record.kind.lower()
        spellings = (kind, f"{kind}s", f"{kind}es", f"{kind[:-1]}ies")
        same_place = record.name == self.name and self.namespace in (None, record.namespace)
        return same_place and self.kind.lower().partition(".")[0] in spellings


@dataclass
class Explanation:
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    writes: list[Record] = field(default_factory=list)
    """Newest first."""


def explain(policy: Policy, ledger: Ledger, subject: Subject, only: str | None) -> Explanation:
    fleet = Fleet(policy)
    records = (each for each in ledger.audit.newest_first() if subject.is_in(each) and only in (None, each.cluster))
    found = Explanation(writes=list(islice(records, WRITES_SHOWN)))
    for cluster in [fleet[only]] if only else fleet.values():
        try:
            live = _live_objects(cluster, subject)
            for resource, obj in live:
                found.results.append(_fate(policy, ledger, cluster, resource, obj, found))
        except InvalidInput:
            raise
        except DeadheadError as error:
            found.errors.append(str(error))
            continue
        deletions = [each for each in found.writes if each.cluster == cluster.name and each.may_have_deleted]
        if deletions and not live:
            found.results.append(_deleted(ledger, deletions[0]))
    if not found.results and not found.errors:
        found.errors.append(f"{subject} does not exist, and the audit log has no deletion of it")
    return found


def show(found: Explanation, output: Format) -> NoReturn:
    if output is Format.JSON:
        print_json(
            {
                "results": [result.model_dump() for result in found.results],
                "errors": found.errors,
                "jobs": [job_json(job) for job in found.jobs],
                "records": [record.model_dump() for record in reversed(found.writes)],
            }
        )
    else:
        for result in found.results:
            name = object_name(result.kind, result.namespace, result.name)
            print(printable(f"{name} on {result.cluster}: {result.outcome}") + f"\n  {printable(result.reason)}")
        if found.jobs:
            print()
            print_jobs(found.jobs)
        if found.writes:
            print()
            print_records(reversed(found.writes))
        for error in found.errors:
            note(f"deadhead: {error}")
    raise typer.Exit(1 if found.errors else 0)


def _live_objects(cluster: Cluster, subject: Subject) -> list[tuple[Resource, Obj]]:
    resources = cluster.discovery().named(subject.kind)
    if subject.namespace is None and any(resource.namespaced for resource in resources):
        raise InvalidInput(f"a {resources[0].kind} has a namespace: give it with -n")
    return [(each, obj) for each in resources if (obj := cluster.get(each, subject.namespace, subject.name))]


def _fate(policy: Policy, ledger: Ledger, cluster: Cluster, resource: Resource, obj: Obj, found: Explanation) -> Result:
    uid, now = obj["metadata"]["uid"], ledger.store.now()
    jobs = [job for job in ledger.jobs.having(*_UNDER_WAY) if job.cluster == cluster.name and _is_about(job, uid)]
    found.jobs += jobs
    protection = objection(policy, "", obj, now)
    reason = protection.reason if protection else "no rule of this policy is about it"
    fate = result_for("", cluster.name, obj, Outcome.KEPT, reason)
    for survey in surveys(policy, cluster, found.errors):
        if str(survey.resource) == str(resource) and (foreseen := foresee(survey, cluster, obj, Fleet(policy))):
            fate, verdict = foreseen
            if not verdict.delete:
                change = f"that changes in {format_duration(verdict.due - now)}" if verdict.due else _NEVER
                fate = fate.model_copy(update={"reason": f"{fate.reason}; {change}"})
            elif not policy.enforcing:
                fate = fate.model_copy(update={"reason": f"{fate.reason}; it stays while the mode is dry-run"})
            if verdict.delete or verdict.due:
                break
    if jobs and (fate.outcome is not Outcome.KEPT or not fate.action or obj["metadata"].get("deletionTimestamp")):
        job = jobs[0]
        outcome = {State.HELD: Outcome.HELD, State.STUCK: Outcome.STUCK, State.WAITING: Outcome.DELETING}
        reason = job.problem or job.reason
        return result_for(job.event.action, cluster.name, obj, outcome.get(job.state, Outcome.FAILED), reason)
    return fate


def _is_about(job: Job, uid: str) -> bool:
    in_its_batch = (*job.data.get("doomed", ()), *job.data.get("leaving", ()))
    return uid in (job.uid, job.event.uid) or any(each["metadata"]["uid"] == uid for each in in_its_batch)


def _deleted(ledger: Ledger, record: Record) -> Result:
    reason = f"{record.evidence} (rule {record.rule}; asked for by {record.sender} at {record.time}; job {record.job})"
    if record.uid and ledger.shelves.backups.get(record.uid):
        reason += "; `deadhead restore` can bring it back"
    about = record.model_dump(include={"action", "cluster", "kind", "namespace", "name", "uid"})
    return Result(outcome=Outcome.DELETED, reason=reason, **about)
