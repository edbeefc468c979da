"""What a step works with. It can read clusters and blobs, start jobs and report; only its guard can write."""

from typing import Generic, TypeVar

from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.requests import Request
from deadhead.ledger.results import Findings
from deadhead.schema.fields import StepData, Strict, validate
from deadhead.schema.results import Outcome, Result, Verdict, result_for
from workers.engine.children import Children
from workers.engine.step import Done
from workers.guard import Guard

Data_co = TypeVar("Data_co", bound=StepData, covariant=True)
Params = TypeVar("Params", bound=Strict)


class Context(Generic[Data_co]):
    """One step of one job."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, job: Job, data: type[Data_co], guard: Guard) -> None:
        self.snapshot, self.policy, self.guard, self._redis_time = snapshot, snapshot.policy, guard, ledger.store.now
        self.job, self.event, self.data = job, job.event, data.model_validate(job.data)
        self.blobs, self.children, self.request = (
            ledger.blobs,
            Children(ledger, job, self.lag),
            Request(ledger.store, job),
        )
        self.findings = Findings(target=job.result(Outcome.DONE, ""))

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.cluster(self.job.cluster)

    def now(self) -> float:
        """What has passed by Redis's clock and by the cluster's. This host's own has no say."""
        return self._redis_time() - self.lag()

    def lag(self) -> float:
        """How far `now` is behind the clock of the work queue."""
        cluster, now = self.snapshot.clusters.get(self.job.cluster), self._redis_time()
        return now - cluster.passed(now) if cluster else 0

    def params(self, model: type[Params]) -> Params:
        return validate(model, self.event.params, "params")

    def read(self, resource: Resource, *, metadata_only: bool = False) -> Obj | Done:
        """The job's object as it is now; or the end of the pass, if it is gone or another has its name."""
        obj = self.cluster.get(resource, self.event.namespace, self.event.name or "", metadata_only=metadata_only)
        if obj is None:
            return self.done(Outcome.GONE, "it does not exist")
        uid = cache_key(obj)
        if not self.job.step and not self.event.uid and self.job.uid != uid:
            self.job.uid, self.data = uid, type(self.data)()  # A pass starts afresh with the object that it finds.
        if uid != (self.event.uid or self.job.uid):
            return self.done(Outcome.REPLACED, f"another object, {uid}, has its name now")
        return obj

    def result(self, obj: Obj, outcome: Outcome, reason: str) -> Result:
        cascade = self.guard.cascades.get(obj["metadata"].get("uid"))
        counts = cascade.counts if cascade and outcome in (Outcome.DELETED, Outcome.DELETING) else None
        return result_for(self.event.action, self.job.cluster, obj, outcome, reason, counts)

    def report(self, obj: Obj, outcome: Outcome, reason: str) -> None:
        self.findings.add(self.result(obj, outcome, reason))

    def done(self, outcome: Outcome, reason: str) -> Done:
        """With a result about the job's own target."""
        return Done(self.job.result(outcome, reason))

    def kept(self, obj: Obj, verdict: Verdict) -> Done:
        """The job sleeps until the verdict is due to change."""
        return Done(self.result(obj, Outcome.KEPT, verdict.reason), verdict.due)
