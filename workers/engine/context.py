"""What a step works with. It can read clusters and blobs, start jobs and report; only its guard can write."""

from dataclasses import replace
from typing import Generic, TypeVar

from deadhead.fleet.owners import known_owner
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key
from deadhead.ledger import Ledger
from deadhead.ledger.clocks import StoredClocks
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.requests import Request
from deadhead.ledger.results import Findings
from deadhead.operations.explain import Explanation, explain
from deadhead.operations.subjects import Subject
from deadhead.safety.batch import Candidate
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, Stage
from deadhead.safety.scope import Scope
from deadhead.schema.fields import StepData, Strict, validate
from deadhead.schema.results import Outcome, Result, Verdict, outcome_if_it_stays, result_for
from workers.engine.children import Children
from workers.engine.lapses import ApprovalLapses
from workers.engine.outlook import Outlook
from workers.engine.step import Done
from workers.guard import Guard

Data_co = TypeVar("Data_co", bound=StepData, covariant=True)
Params = TypeVar("Params", bound=Strict)


class Context(Generic[Data_co]):
    """One step of one job."""

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, data: type[Data_co], decider: Decider, guard: Guard
    ) -> None:
        self.decider = decider
        self.snapshot, self.policy, self.guard, self._store = snapshot, snapshot.policy, guard, ledger.store
        self.job, self.event, self.data = job, job.event, data.model_validate(job.data)
        self.blobs, self.children, self.request = (
            ledger.blobs,
            Children(ledger, job, self.lag),
            Request(ledger.store, job),
        )
        self.findings, self._ledger = Findings(target=job.result(Outcome.DONE, "")), ledger
        self.outbox = ledger.outbox
        self.rejections = ledger.rejections
        self.postponements = ledger.postponements
        self.outlook = Outlook(ledger, self.policy.digest, self._remembers, job.event.spec.by_time)
        has_approvals = self._remembers and job.event.spec.by_time and self.policy.asks_for_approval
        self.lapses = ApprovalLapses(ledger, job.event.action, has_approvals)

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
        if obj is None:
            return self.done(Outcome.GONE, "it does not exist")
        uid, self.job.owner = cache_key(obj), known_owner(self.policy, self.cluster, obj)
        if not self.job.step and not self.event.uid and self.job.uid != uid:
            self.job.uid, self.data = uid, type(self.data)()  # A pass starts afresh with the object that it finds.
        if uid != (self.event.uid or self.job.uid):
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
        self.lapses.note(obj, verdict)
        return verdict and self.decider.unless_objected_to(self.cluster, obj, verdict)

    def decide(self, obj: Obj, verdict: Verdict, stage: Stage = Stage.DELETE, at: float | None = None) -> Decision:
        """Read the evidence about an object of the job's cluster, and get the Decision that the guard needs."""
        return self.decider.decide(self.event.action, self.cluster, obj, verdict, stage, at)

    def stays(self, obj: Obj, verdict: Verdict) -> tuple[Result, float | None]:
        """Return the result for an object that is kept or blocked, and the time at which to look at it again."""
        result = self.result(obj, outcome_if_it_stays(verdict), verdict.reason, verdict)
        if not verdict.blocker:
            return result, verdict.due
        announce = not self.guard.in_dry_run(self.cluster, verdict)
        return result, self.now() + self.guard.notices.note_blocked(result, announce)

    def explain(self, subject: Subject) -> Explanation:
        return explain(self.snapshot, self._ledger, subject, self.job.cluster)

    def report(
        self, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None, due: str | None = None
    ) -> None:
        result = self.result(obj, outcome, reason, why)
        self.findings.add(result.model_copy(update={"due": due}) if due else result)

    def clocks(self, sweeping: bool) -> StoredClocks:
        return StoredClocks(self._store, self.job.cluster, writing=self._remembers, sweeping=sweeping)

    @property
    def _remembers(self) -> bool:
        """A sender's dry run starts no clock. Under a policy in dry run they run, or nothing would ever be due."""
        return not self.event.dry_run or bool(self.snapshot.why_dry_run(self.job.cluster, self.event.spec.section))

    def done(self, outcome: Outcome, reason: str) -> Done:
        """With a result about the job's own target."""
        return Done(self.job.result(outcome, reason))

    def kept(self, obj: Obj, verdict: Verdict) -> Done:
        """The job sleeps until the verdict is due to change."""
        return Done(*self.stays(obj, verdict))
