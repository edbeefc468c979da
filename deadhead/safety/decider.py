"""Gathers what a decision needs, and asks for it. This is the only caller of `decide`."""

import threading
import time
from collections.abc import Callable

from deadhead.base.errors import DeadheadError
from deadhead.fleet.owners import hidden_owner, owner_of
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Obj
from deadhead.safety.decision import Decision, Proposal, Stage, decide, on_schedule
from deadhead.safety.evidence import Evidence, EvidenceReader
from deadhead.safety.gaps import Gap, unreadable_kind
from deadhead.safety.protection import EXPIRE, overruled
from deadhead.safety.readings import Readings
from deadhead.safety.records import Record, Records
from deadhead.schema.results import Verdict

COLLECT = "pods.collect"


class Decider:
    """Decides on objects for one step of a job or for one command. Threads may share it."""

    def __init__(
        self,
        snapshot: Snapshot,
        records: Records,
        clock: Callable[[], float],
        *,
        job_cluster: str | None = None,
        due_for: float = 0,
    ) -> None:
        """`due_for` is the seconds since the job fell due. Evidence that others have read since then will do."""
        self._snapshot = snapshot
        self.records = records
        self._clock = clock
        self._job_cluster = job_cluster
        self._not_before = time.monotonic() - due_for
        self._readers: dict[str, EvidenceReader] = {}
        self._names: dict[str, tuple[str, ...]] = {}
        self._lock = threading.Lock()

    def decide(
        self,
        action: str,
        cluster: Cluster,
        obj: Obj,
        verdict: Verdict,
        stage: Stage = Stage.DELETE,
        at: float | None = None,
    ) -> Decision:
        """Decide on the present or, with `at`, on that later time if the cluster stays as it is."""
        policy = self._snapshot.policy
        evidence = self._evidence(action, cluster, obj, verdict)
        owner = verdict.owner or self._owner(cluster, obj)
        proposal = Proposal(action, self.names_of(cluster.name), verdict, stage, owner)

        # The record is read after the evidence, which may have taken seconds.
        return decide(proposal, evidence, self._record(proposal, obj), policy, at or self.now(cluster))

    def on_schedule(self, action: str, cluster: Cluster, verdict: Verdict) -> Verdict:
        """Move the time of a verdict that needs no decision to when the schedules let the object go."""
        if not (verdict.deadline and self._snapshot.policy.has_schedules):
            return verdict
        return on_schedule(verdict, Proposal(action, self.names_of(cluster.name), verdict), self._snapshot.policy)

    def covers_of(self, cluster: Cluster, obj: Obj) -> tuple[Obj, ...]:
        """Return the object's Namespace and owners, as far as they can be read."""
        return self._reader(cluster).ahead_of_time(obj).covered_by.found

    def unless_objected_to(self, cluster: Cluster, obj: Obj, verdict: Verdict) -> Verdict:
        """Overrule a verdict that a person has objected to. Like `protected`, this spares the reading of evidence."""
        if not (verdict.delete or verdict.deadline):
            return verdict
        objection = self.records.objections().against(obj, self.names_of(cluster.name), self.now(cluster))
        return overruled(verdict, objection) if objection else verdict

    def now(self, cluster: Cluster) -> float:
        return cluster.passed(self._clock())

    def readings(self, cluster: Cluster) -> Readings:
        """Return the readings behind this decider's evidence, for rules that read other objects too."""
        return self._reader(cluster).readings

    def names_of(self, cluster: str) -> tuple[str, ...]:
        """Return each name whose pause and schedule bear on a write to the cluster, its own first."""
        if cluster not in self._names:
            clusters = dict.fromkeys((cluster, self._job_cluster or cluster))
            self._names[cluster] = tuple(name for one in clusters for name in self._snapshot.names_of(one))
        return self._names[cluster]

    def _record(self, proposal: Proposal, obj: Obj) -> Record:
        """Read the object's own record only where an approval or a warning can bear on its deletion."""
        policy, verdict = self._snapshot.policy, proposal.verdict
        may_be_warned = (
            verdict.warn_for or verdict.hibernate_for or (proposal.action == EXPIRE and policy.warns_of_expiry)
        )
        if not (verdict.delete and (verdict.approval or may_be_warned)):
            return Record(self.records.objections())
        about = proposal.about(obj)
        destinations = policy.notify.must_be_warned(about) if policy.notify and verdict.warn_for else ()
        return self.records.of(about, destinations)

    def _evidence(self, action: str, cluster: Cluster, obj: Obj, verdict: Verdict) -> Evidence:
        if verdict.delete and action == COLLECT:
            return self._reader(cluster).before_collecting(obj, verdict.force)
        if verdict.delete:
            return self._reader(cluster).before_deleting(obj)
        if verdict.deadline and action != COLLECT:
            return self._reader(cluster).ahead_of_time(obj)
        return Evidence(obj)

    def _reader(self, cluster: Cluster) -> EvidenceReader:
        with self._lock:
            if cluster.name not in self._readers:
                self._readers[cluster.name] = EvidenceReader(Readings.recent(cluster, self._not_before))
            return self._readers[cluster.name]

    def _owner(self, cluster: Cluster, obj: Obj) -> str | Gap | None:
        policy = self._snapshot.policy
        try:
            if refusal := hidden_owner(policy, cluster, obj):
                raise refusal
            return owner_of(policy, cluster, obj)
        except DeadheadError as error:
            return unreadable_kind(NAMESPACE, None, error.with_traceback(None), "get")
