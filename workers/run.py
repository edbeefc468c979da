"""What a step works with: its job, the worker's policy, the clusters and the guard."""

from dataclasses import dataclass
from typing import Any, TypeVar

from deadhead.events import Event
from deadhead.guard import Guard, Withheld
from deadhead.kube.cluster import Cluster
from deadhead.kube.fleet import Fleet
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger import Ledger
from deadhead.ledger.job import Job, Origin
from deadhead.ledger.records import Edit
from deadhead.ledger.reports import Findings
from deadhead.outcomes import Outcome, Result, Verdict, result_for
from deadhead.policy import Policy
from deadhead.schema import Strict, validate

RECORDED_TOGETHER = 100

Params = TypeVar("Params", bound=Strict)


@dataclass(frozen=True)
class Runtime:
    """What a worker process reads at its start."""

    policy: Policy
    ledger: Ledger
    fleet: Fleet


class Run:
    """One step of one job."""

    def __init__(self, runtime: Runtime, job: Job) -> None:
        self.policy, self.ledger, self.fleet = runtime.policy, runtime.ledger, runtime.fleet
        self.job, self.event = job, job.event
        self.guard = Guard(runtime.policy, runtime.ledger, job)
        self.findings = Findings(target=job.result(Outcome.DONE, ""))
        job.policy = runtime.policy.digest
        self._unrecorded: list[Edit[None]] = []

    @property
    def cluster(self) -> Cluster:
        return self.fleet[self.job.cluster]

    @property
    def data(self) -> dict[str, Any]:
        """JSON for later steps. It is stored when this step ends, even by an error; never put a secret here."""
        return self.job.data

    def now(self) -> float:
        return self.ledger.store.now()

    def params(self, model: type[Params]) -> Params:
        return validate(model, self.event.params, "params")

    def read(self, resource: Resource, *, metadata_only: bool = False) -> Obj:
        """The job's object as it is now. Ends the pass if it is gone or another has its name."""
        obj = self.cluster.get(resource, self.event.namespace, self.event.name or "", metadata_only=metadata_only)
        if obj is None:
            raise Withheld(self.job.result(Outcome.GONE, "it does not exist"))
        uid = obj["metadata"]["uid"]
        if not self.job.step and not self.event.uid and self.job.uid != uid:
            self.job.uid, self.job.data = uid, {}  # A pass starts afresh with the object that it finds.
        if uid != (self.event.uid or self.job.uid):
            raise Withheld(self.job.result(Outcome.REPLACED, f"another object, {uid}, has its name now"))
        return obj

    def result(self, obj: Obj, outcome: Outcome, reason: str) -> Result:
        return result_for(self.event.action, self.job.cluster, obj, outcome, reason)

    def report(self, obj: Obj, outcome: Outcome, reason: str) -> None:
        self.findings.add(self.result(obj, outcome, reason))

    def conclude(self, outcome: Outcome, reason: str) -> None:
        """Reports on the job's own target."""
        self.findings.add(self.job.result(outcome, reason))

    def keep(self, obj: Obj, verdict: Verdict) -> Withheld:
        """Raise this to end the pass with `obj` kept. The job sleeps until the verdict is due to change."""
        return Withheld(self.result(obj, Outcome.KEPT, verdict.reason), verdict.due)

    def start(self, event: Event) -> None:
        """Starts another job, whose results count as this one's."""
        child = event.model_copy(update={"dry_run": self.event.dry_run})
        self._record(self.ledger.jobs.child(self.job, child, self._origin))

    def start_at(self, event: Event, obj: Obj, verdict: Verdict) -> None:
        """Reports `obj` as kept, and lets its own job sleep until the verdict is due to change."""
        result = self.result(obj, Outcome.KEPT, verdict.reason)
        if self.job.reports:
            self.findings.add(result)
        if verdict.due:
            self.wake_at(event, verdict.due, result)

    def wake_at(self, event: Event, due: float, result: Result) -> None:
        if not self.event.dry_run:
            self._record(self.ledger.jobs.sleeper(event, self._origin, due, result, self.job.policy))

    def start_batch(self, step: str, data: dict[str, Any]) -> None:
        """Hands a share of the work to a job of its own, which starts at `step` with `data`."""
        self.job.batches.append(self.ledger.jobs.accept_batch(self.job, step, data))

    def follow_up(self, data: dict[str, Any], stuck: Result) -> None:
        self._record(self.ledger.jobs.follow_up(self.job, self._origin, self.job.step, data, stuck))

    def flush(self) -> None:
        """Records the jobs that `start` and `start_at` have gathered."""
        edits, self._unrecorded = self._unrecorded, []
        self.ledger.jobs.change_all(edits, parent=self.job)

    def _record(self, edit: Edit[None]) -> None:
        self._unrecorded.append(edit)
        if len(self._unrecorded) == RECORDED_TOGETHER:
            self.flush()

    @property
    def _origin(self) -> Origin:
        return Origin(sender=self.job.sender, crew=self.job.crew, fresh=bool(self.event.fingerprint))
