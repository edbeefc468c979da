"""The context: all that a step works with.

Through its context a step reads clusters and the ledger, judges objects, starts other jobs and reports results. Only
the context's guard can write to a cluster.

An object that cannot be deleted yet must be looked at again later, and there are two ways to arrange that. Usually the
job ends, and the object's record holds the time of the next look. A job that is awaited (see `Context.is_awaited`)
rests instead, and waits with the object. Several methods here choose between those two ways.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

from deadhead.fleet.owners import owner_if_known
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.requests import Request
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.monitoring.labels import labels_to_carry
from deadhead.operations.explain import Explanation, explain, forecast_by_rules
from deadhead.operations.subjects import Subject
from deadhead.safety.batch import Address, Candidate
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, DecisionState
from deadhead.safety.proposal import Stage
from deadhead.safety.protection import is_a_protection
from deadhead.safety.records import approval_terms
from deadhead.safety.scope import Scope
from deadhead.schema.fields import StepData, Strict, validate
from deadhead.schema.results import Outcome, Result, Verdict, outcome_if_it_stays, result_for, with_savings
from workers.engine.children import Children
from workers.engine.endings import Done, Held, Next, RequeueAfter
from workers.engine.recorder import KEPT_RECHECK, Recorder
from workers.guard import Guard, WriteDenied
from workers.guard.notices import LONGEST_BACKOFF

Data_co = TypeVar("Data_co", bound=StepData, covariant=True)
Params = TypeVar("Params", bound=Strict)

INTERRUPTED_RECHECK = 1
"""The seconds after which a step runs again if its worker had to stop writing, as at a shutdown or a new policy."""


class Context(Generic[Data_co]):
    """All that one run of one step works with. The engine makes it, and passes it to the step as `ctx`."""

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, data: type[Data_co], decider: Decider, guard: Guard
    ) -> None:
        self.snapshot = snapshot
        """The policy and the fleet. They stay the same for the whole step."""
        self.policy = snapshot.policy
        self.decider = decider
        self.guard = guard
        """The only way to write to a cluster or another outside system."""
        self.job = job
        self.event = job.event
        self.data = data.model_validate(job.memory.data)
        """What the step before has left. The step may change it, and it is stored even if the step fails."""
        self.findings = Findings(target=job.result(Outcome.DONE, ""))
        """The step's results and errors, which are stored when it ends."""
        self.children = Children(ledger, job, self.lag)
        """Starts other jobs."""
        self.request = Request(ledger.store, job)
        """For a job that carries a request: keeps an older desired state from being put over a newer one."""
        self.audit = ledger.audit
        self.backups = ledger.backups
        self.blobs = ledger.blobs
        self.manifests = ledger.manifests
        self.outbox = ledger.outbox
        self.objects = ledger.objects
        self.postponements = ledger.postponements
        self.recorder = Recorder(ledger, job, self.policy.digest, self._writes_records)
        """Keeps the object records in step with what the step sees and decides."""
        self._ledger = ledger
        self._store = ledger.store

    # The job, its cluster and the time

    @property
    def is_awaited(self) -> bool:
        """Whether a sender follows this job's results, or the job carries a request.

        Such a job waits with an object that cannot go yet. Any other job leaves the waiting to the object's record.
        """
        return bool(self.job.reports) or self.event.spec.request

    @property
    def cluster(self) -> Cluster:
        """A client that reads from the job's cluster."""
        return self.snapshot.cluster(self.job.cluster)

    def now(self) -> float:
        """Return the earlier of Redis's time and the cluster's, so that neither can make an object due too soon.

        This host's system clock has no say.
        """
        return self._store.now() - self.lag()

    def lag(self) -> float:
        """Return the seconds by which `now` is behind Redis's time, which the work queue and the records go by."""
        cluster = self.snapshot.clusters.get(self.job.cluster)
        redis_time = self._store.now()
        return redis_time - cluster.cap_at_server_time(redis_time) if cluster else 0

    def params(self, model: type[Params]) -> Params:
        """Parse the event's `params`. Raise InvalidInput if they do not fit the model."""
        return validate(model, self.event.params, "params")

    def write_under_lease(self, write: Callable[[Transaction], None]) -> None:
        """Write to the ledger only if the job is still this worker's. Raise LeaseLost if it is not.

        A worker that was frozen must not put what it knew over what the job's next worker has stored since.
        """
        self._ledger.jobs.write_under_lease(self.job, write)

    # Reading and judging

    def read(self, resource: Resource, *, metadata_only: bool = False) -> Obj | Done:
        """Read the object that the job's event names.

        If the object is gone, or another object has its name, return instead the ending that the step should return.
        """
        event = self.event
        memory = self.job.memory
        name = event.name or ""
        obj = self.cluster.get(resource, event.namespace, name, metadata_only=metadata_only)
        is_first_step = not self.job.progress.step
        was_found_by_an_earlier_step = not is_first_step and obj and cache_key(obj) == (event.uid or memory.uid)
        if obj is None or (event.spec.has_deadlines and not was_found_by_an_earlier_step):
            self.recorder.found(Address(resource.api_version, resource.kind, event.namespace, name), obj)
        if obj is None:
            return self.done(Outcome.GONE, "it does not exist")

        uid = cache_key(obj)
        memory.owner = owner_if_known(self.policy, self.cluster, obj)
        memory.labels = labels_to_carry(self.policy, self.job.cluster, obj, memory.owner)
        # Unless the event gives a UID, the job is about the object that the chain's first step finds under the name.
        # What the job remembers about an earlier object of that name is dropped.
        if is_first_step and not event.uid and memory.uid != uid:
            memory.uid = uid
            self.data = type(self.data)()
        if uid != (event.uid or memory.uid):
            return self.done(Outcome.REPLACED, f"another object, {uid}, has its name now")
        return obj

    def owner(self, obj: Obj) -> str | None:
        """Return the team or person that the object belongs to, if the policy has `owners` and they name one."""
        return owner_if_known(self.policy, self.cluster, obj) if self.policy.owners else None

    def judge(self, scope: Scope, obj: Obj) -> Verdict | None:
        """Ask the scope's rules about the object. Return None if no rule is about it.

        The object's own protection and people's objections overrule the rules.
        """
        verdict = scope.judge(obj, self.now())
        self.recorder.judged(obj, verdict)
        if not verdict:
            return None
        return self.decider.unless_objected_to(self.cluster, obj, verdict)

    def candidate(self, resource: Resource, obj: Obj, verdict: Verdict, deleted_at: float = 0) -> Candidate:
        """Make a batch's entry for the object. The verdict carries the owner and the labels, which outlines lack."""
        owner = self.owner(obj)
        if owner:
            verdict = replace(verdict, owner=owner)
        if labels := labels_to_carry(self.policy, self.job.cluster, obj, owner, verdict):
            verdict = replace(verdict, labels=labels)
        return Candidate(resource, obj, verdict, deleted_at)

    def decide(self, obj: Obj, verdict: Verdict, stage: Stage = Stage.DELETE, whole: Obj | None = None) -> Decision:
        """Read the evidence about an object of the job's cluster, and get the Decision that the guard needs."""
        return self.decider.decide(self.event.action, self.cluster, obj, verdict, stage, whole=whole)

    def forecast(self, resource: Resource, obj: Obj) -> Result:
        """Say what the policy will do with an object of any kind, counting only the postponements written on it."""
        return forecast_by_rules(self.snapshot, self._ledger, self.cluster, resource, obj, [], pending=False)

    def explain(self, subject: Subject) -> Explanation:
        """Work out what `deadhead explain` shows about an object of the job's cluster."""
        return explain(self.snapshot, self._ledger, subject, self.job.cluster)

    # Results

    def result(self, obj: Obj, outcome: Outcome, reason: str, verdict: Verdict | None = None) -> Result:
        """Make a result about an object, without reporting it. That of a deletion counts the object's dependents."""
        dependents = None
        if outcome in (Outcome.DELETED, Outcome.DELETING):
            dependents = self.guard.dependents.get(obj["metadata"].get("uid"))
        # If the verdict carries the owner, then `obj` may be a mere outline, and the result takes the verdict's owner.
        owner = None if verdict and verdict.owner else self.owner(obj)
        return result_for(self.event.action, self.job.cluster, obj, outcome, reason, dependents, verdict, owner)

    def report(self, obj: Obj, outcome: Outcome, reason: str, verdict: Verdict | None = None) -> None:
        """Add a result about an object to the step's findings."""
        self.findings.add(self.result(obj, outcome, reason, verdict))

    # Objects that are not deleted now

    def record_staying(self, obj: Obj, verdict: Verdict, kept_by_job: bool = False) -> tuple[Result, float | None]:
        """Record an object that is kept or blocked. Return its result, and the time at which to look at it again.

        `kept_by_job` says that this job waits with the object.
        """
        deadline_before_schedule = verdict.deadline
        next_look = verdict.due
        verdict = self.decider.on_schedule(self.event.action, self.cluster, verdict)
        result = self.result(obj, outcome_if_it_stays(verdict), verdict.reason, verdict)
        if verdict.deadline:
            result = with_savings(result, self.decider.savings_ahead(self.cluster, obj))
        dry_run = self.guard.in_dry_run(self.cluster, verdict.original)
        if verdict.blocker:
            next_look = self.now() + self.guard.notices.note_blocked(result, announce=not dry_run)
        elif verdict.warned_expiry and verdict.warned_expiry > self.now():
            # Even where no warning can be given, the object's time of expiry is worth a look.
            next_look = verdict.warned_expiry
        self.recorder.stays(
            obj,
            result,
            verdict,
            self._in_redis_time(next_look),
            dry_run=dry_run,
            kept_by_job=kept_by_job,
            expected=deadline_before_schedule,
        )
        return result, next_look

    def record_denial(self, obj: Obj, result: Result, denial: WriteDenied, kept_by_job: bool) -> float | None:
        """Record an object whose deletion the guard has denied. Return the time at which to look at it again.

        The denial's decision may be about another object with the same rules. Approval is then not asked for.
        """
        decision = denial.decision
        next_look = self.now() + denial.retry_in if denial.retry_in else None
        if not decision:
            return next_look

        verdict = decision.verdict
        if not verdict.delete and not verdict.blocker:
            next_look = verdict.due
        elif denial.in_dry_run:
            next_look = self.now() + LONGEST_BACKOFF if verdict.blocker else verdict.due
        if decision.state is DecisionState.KEPT and is_a_protection(verdict.rule):
            # The protection may come from another object, and no watch shows when that ends.
            next_look = min(next_look or math.inf, self.now() + KEPT_RECHECK)

        is_own_decision = decision.uid == result.uid
        if is_own_decision:
            result = with_savings(result, decision.savings)
        asks_for_approval = (
            decision.state is DecisionState.AWAITING_APPROVAL and not denial.in_dry_run and is_own_decision
        )
        self.recorder.stays(
            obj,
            result,
            verdict,
            self._in_redis_time(next_look),
            dry_run=denial.in_dry_run,
            question=approval_terms(obj, verdict) if asks_for_approval else None,
            kept_by_job=kept_by_job,
            expected=verdict.deadline,
        )
        return next_look

    # Endings for a step to return

    def done(self, outcome: Outcome, reason: str) -> Done:
        """Return the ending of a job that has a result about its own target."""
        return Done(self.job.result(outcome, reason))

    def end_as_kept(self, obj: Obj, verdict: Verdict) -> Done | Held:
        """Record that the job's object is kept or blocked, and return the step's ending.

        An awaited job waits for the object's next look: as `Held` if the object is blocked, and as `Done` with a time
        if it is kept. The job ends if there is no next look, if it is not awaited, or if it is a sender's dry run.
        """
        job_waits = self.is_awaited and not self.event.dry_run
        result, next_look = self.record_staying(obj, verdict, kept_by_job=job_waits)
        if not job_waits:
            return Done(result)
        return Held(result, next_look) if verdict.blocker else Done(result, next_look)

    def end_as_denied(self, denial: WriteDenied) -> Next:
        """Record a write that the guard has denied, and return the step's ending."""
        if denial.interrupted:
            return RequeueAfter(INTERRUPTED_RECHECK)
        result = denial.result
        decision = denial.decision

        # Without a decision, no object record is written, so none can wait in the job's place.
        if not decision:
            if not denial.is_a_hold:
                return Done(result)
            return Held(result, self.now() + denial.retry_in if denial.retry_in else None)

        # A hold is a write that is held or blocked. If its cause is not the decision but a pause or a budget, even a
        # job that is not awaited waits with the object, unless another job does that already.
        is_stopped_half_way = denial.is_a_hold and not denial.by_the_decision
        job_waits = self.is_awaited or is_stopped_half_way
        next_look = self.record_denial(decision.obj, result, denial, kept_by_job=job_waits and not denial.in_dry_run)
        if denial.is_a_hold and job_waits and self.recorder.objects_to_wait_with([decision.uid]):
            return Held(result, next_look)
        if self.is_awaited and result.outcome is Outcome.KEPT:
            return Done(result, next_look)
        return Done(result)

    @property
    def _writes_records(self) -> bool:
        """Whether the step keeps object records.

        A dry run that a sender has asked for leaves no record. The policy's own dry run does, because otherwise no
        clock would ever run out under that policy.
        """
        return not self.event.dry_run or bool(self.snapshot.why_dry_run(self.job.cluster, self.event.spec.section))

    def _in_redis_time(self, moment: float | None) -> float | None:
        """Convert a time that goes by `now` into Redis's time."""
        return moment + self.lag() if moment else moment
