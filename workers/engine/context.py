"""What a step works with. It can read clusters and blobs, start jobs and report; only its guard can write."""

import math
from dataclasses import replace
from typing import Generic, TypeVar

from deadhead.fleet.owners import known_owner
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.requests import Request
from deadhead.ledger.results import Findings
from deadhead.operations.explain import Explanation, by_the_rules, explain
from deadhead.operations.subjects import Subject
from deadhead.safety.batch import Address, Candidate
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, Stage, State
from deadhead.safety.records import approval_terms
from deadhead.safety.scope import Scope
from deadhead.schema.fields import StepData, Strict, validate
from deadhead.schema.results import Outcome, Result, Verdict, outcome_if_it_stays, result_for
from workers.engine.children import Children
from workers.engine.endings import Done, Held, Next, RequeueAfter
from workers.engine.recorder import KEPT_RECHECK, Recorder
from workers.guard import Guard, WriteDenied
from workers.guard.notices import LONGEST_BACKOFF

Data_co = TypeVar("Data_co", bound=StepData, covariant=True)
Params = TypeVar("Params", bound=Strict)


INTERRUPTED_RECHECK = 1


class Context(Generic[Data_co]):
    """All that one step of one job works with. The engine makes it."""

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, data: type[Data_co], decider: Decider, guard: Guard
    ) -> None:
        self.snapshot = snapshot
        self.policy = snapshot.policy
        self.decider = decider
        self.guard = guard
        self.job = job
        self.event = job.event
        self.data = data.model_validate(job.memory.data)
        self.findings = Findings(target=job.result(Outcome.DONE, ""))
        self.children = Children(ledger, job, self.lag)
        self.request = Request(ledger.store, job)
        self.blobs = ledger.blobs
        self.outbox = ledger.outbox
        self.objects = ledger.objects
        self.postponements = ledger.postponements
        self.recorder = Recorder(ledger, job, self.policy.digest, self._is_recorded)
        self._ledger = ledger
        self._store = ledger.store

    @property
    def is_awaited(self) -> bool:
        """Whether someone can ask what came of this job, or it has a desired state that no record could stand in for.

        Such a job waits with an object that cannot go yet. Any other job leaves the waiting to the object's record.
        """
        return bool(self.job.reports) or self.event.spec.request

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.cluster(self.job.cluster)

    def now(self) -> float:
        """What has passed by Redis's clock and by the cluster's. This host's own has no say."""
        return self._store.now() - self.lag()

    def lag(self) -> float:
        """How far `now` is behind the clock of the work queue."""
        cluster, now = self.snapshot.clusters.get(self.job.cluster), self._store.now()
        return now - cluster.passed(now) if cluster else 0

    def params(self, model: type[Params]) -> Params:
        return validate(model, self.event.params, "params")

    def read(self, resource: Resource, *, metadata_only: bool = False) -> Obj | Done:
        """The job's object as it is now; or the end of the pass, if it is gone or another has its name."""
        obj = self.cluster.get(resource, self.event.namespace, self.event.name or "", metadata_only=metadata_only)
        if obj is None or self.event.spec.by_time:
            self.recorder.found(
                Address(resource.api_version, resource.kind, self.event.namespace, self.event.name or ""), obj
            )
        if obj is None:
            return self.done(Outcome.GONE, "it does not exist")
        uid, self.job.memory.owner = cache_key(obj), known_owner(self.policy, self.cluster, obj)
        if not self.job.progress.step and not self.event.uid and self.job.memory.uid != uid:
            self.job.memory.uid, self.data = (
                uid,
                type(self.data)(),
            )  # A pass starts afresh with the object that it finds.
        if uid != (self.event.uid or self.job.memory.uid):
            return self.done(Outcome.REPLACED, f"another object, {uid}, has its name now")
        return obj

    def result(self, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None) -> Result:
        went = outcome in (Outcome.DELETED, Outcome.DELETING)
        counts = self.guard.dependents.get(obj["metadata"].get("uid")) if went else None
        owner = None if why and why.owner else self.owner(obj)
        return result_for(self.event.action, self.job.cluster, obj, outcome, reason, counts, why, owner)

    def owner(self, obj: Obj) -> str | None:
        return known_owner(self.policy, self.cluster, obj) if self.policy.owners else None

    def candidate(self, resource: Resource, obj: Obj, why: Verdict, deleted_at: float = 0) -> Candidate:
        owner = self.owner(obj)
        return Candidate(resource, obj, replace(why, owner=owner) if owner else why, deleted_at)

    def judge(self, scope: Scope, obj: Obj) -> Verdict | None:
        """Ask the scope's rules about the object. Its own protection and people's objections overrule them."""
        verdict = scope.judge(obj, self.now())
        self.recorder.judged(obj, verdict)
        return verdict and self.decider.unless_objected_to(self.cluster, obj, verdict)

    def decide(self, obj: Obj, verdict: Verdict, stage: Stage = Stage.DELETE, at: float | None = None) -> Decision:
        """Read the evidence about an object of the job's cluster, and get the Decision that the guard needs."""
        return self.decider.decide(self.event.action, self.cluster, obj, verdict, stage, at)

    def stays(self, obj: Obj, verdict: Verdict, kept_by_job: bool = False) -> tuple[Result, float | None]:
        """Record an object that is kept or blocked. Return its result, and the time at which to look at it again."""
        expected, look = verdict.deadline, verdict.due
        verdict = self.decider.on_schedule(self.event.action, self.cluster, verdict)
        result = self.result(obj, outcome_if_it_stays(verdict), verdict.reason, verdict)
        dry_run = self.guard.in_dry_run(self.cluster, verdict.origin)
        if verdict.blocker:
            look = self.now() + self.guard.notices.note_blocked(result, announce=not dry_run)
        elif verdict.promised_for and verdict.promised_for > self.now():
            look = verdict.promised_for  # Where no warning can be given, its time of expiry is still worth a look.
        self.recorder.stays(
            obj,
            result,
            verdict,
            look and look + self.lag(),
            dry_run=dry_run,
            kept_by_job=kept_by_job,
            expected=expected,
        )
        return result, look

    def record_denial(self, obj: Obj, result: Result, denial: WriteDenied, kept_by_job: bool) -> float | None:
        """Record an object whose deletion the guard has denied. Return the time at which to look at it again.

        The denial may be that of another object, which has the same rules.
        """
        decision = denial.decision
        look = self.now() + denial.retry_in if denial.retry_in else None
        if not decision:
            return look
        verdict = decision.verdict
        if not verdict.delete and not verdict.blocker:
            look = verdict.due
        elif denial.foreseen:
            look = self.now() + LONGEST_BACKOFF if verdict.blocker else verdict.due
        if decision.state is State.KEPT and verdict.rule.startswith("protect."):
            look = min(look or math.inf, self.now() + KEPT_RECHECK)
        asks = decision.state is State.AWAITING_APPROVAL and not denial.foreseen and decision.uid == result.uid
        self.recorder.stays(
            obj,
            result,
            verdict,
            look and look + self.lag(),
            dry_run=denial.foreseen,
            question=approval_terms(obj, verdict) if asks else None,
            kept_by_job=kept_by_job,
            expected=verdict.deadline,
        )
        return look

    def denied(self, denial: WriteDenied) -> Next:
        """End a step whose write the guard has denied."""
        if denial.interrupted:
            return RequeueAfter(INTERRUPTED_RECHECK)
        result, decision = denial.result, denial.decision
        waits = self.is_awaited or (denial.holds and not denial.by_the_decision)
        if not decision:
            return Held(result, denial.retry_in and self.now() + denial.retry_in) if denial.holds else Done(result)
        look = self.record_denial(decision.obj, result, denial, kept_by_job=waits and not denial.foreseen)
        if denial.holds and waits and self.recorder.kept_here([decision.uid]):
            return Held(result, look)
        return Done(result, look if self.is_awaited and result.outcome is Outcome.KEPT else None)

    def outlook(self, resource: Resource, obj: Obj) -> Result:
        """Say what the policy has in store for an object of any kind, by the postponements that are on it."""
        return by_the_rules(self.snapshot, self._ledger, self.cluster, resource, obj, [], pending=False)

    def explain(self, subject: Subject) -> Explanation:
        return explain(self.snapshot, self._ledger, subject, self.job.cluster)

    def report(
        self, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None, due: str | None = None
    ) -> None:
        result = self.result(obj, outcome, reason, why)
        self.findings.add(result.model_copy(update={"due": due}) if due else result)

    @property
    def _is_recorded(self) -> bool:
        """A sender's dry run leaves no record. A policy's own does, or no clock would ever run out under it."""
        return not self.event.dry_run or bool(self.snapshot.why_dry_run(self.job.cluster, self.event.spec.section))

    def done(self, outcome: Outcome, reason: str) -> Done:
        """End the job with a result about its own target."""
        return Done(self.job.result(outcome, reason))

    def kept(self, obj: Obj, verdict: Verdict) -> Done | Held:
        """End the step for an object that is kept or blocked. An awaited job rests until that may have changed."""
        waits = self.is_awaited and not self.event.dry_run
        result, look = self.stays(obj, verdict, kept_by_job=waits)
        if not waits:
            return Done(result)
        return Held(result, look) if verdict.blocker else Done(result, look)
