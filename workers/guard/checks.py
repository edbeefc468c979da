"""Whether an object may go now: protection, mode, approval, its owner's warning and the schedule."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from deadhead.base.errors import DeadheadError
from deadhead.base.times import DAY
from deadhead.fleet.dependents import Cascade, Dependents, Rejected
from deadhead.fleet.foresight import Foresight, foresee
from deadhead.fleet.owners import approval_command, known_owner
from deadhead.fleet.protection import postponed_until
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.queue.job import Job
from deadhead.schema.results import Outcome, Result, Verdict, result_for
from workers.guard.notices import Notices
from workers.guard.records import Write, record_of


class WriteDenied(DeadheadError):
    """The guard did not make the write. `result` says why."""

    def __init__(self, result: Result, due: float | None = None, foreseen: bool = False, alone: bool = False) -> None:
        """`foreseen` in a dry run, where even `held` is only what would happen. `alone` if it holds no other object."""
        super().__init__(result.reason)
        self.result, self.due, self.foreseen, self.alone = result, due, foreseen, alone
        self.closed = ""
        """What a closed schedule says, which is true of the rule's other objects too."""


class Checks:
    """One step's. It writes to no cluster."""

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, rejected: Rejected, interruption: Callable[[], str]
    ) -> None:
        """`interruption` says why this process must make no more writes for now."""
        self._snapshot, self._policy, self._ledger, self._job = snapshot, snapshot.policy, ledger, job
        self._rejected, self._interruption = rejected, interruption
        self.interrupted = False
        """A write was denied for this worker's sake or its policy's. The job should simply be run again."""
        self.ask_again_in: float | None = None
        """Set by a hold that will end without a person."""
        self.cascades: dict[str, Cascade] = {}
        """What goes with each object that has passed `check`, by UID."""
        self.notices = Notices(snapshot.policy, ledger, job.event.action)
        self._dependents: dict[str, Dependents] = {}
        self._modes: dict[tuple[str, str], str] = {}
        self._dry_runs: list[Record] = []

    @cached_property
    def dry_run(self) -> bool:
        """On the job's own cluster."""
        if self._job.is_message:
            return self._job.event.dry_run or not self._policy.enforcing
        return self._job.event.dry_run or bool(self._why_dry_run(self._job.cluster))

    def in_dry_run(self, cluster: Cluster, why: Verdict) -> bool:
        if self.dry_run or self._job.is_message:
            return self.dry_run
        return bool(self._why_dry_run(cluster.name, why.rule))

    def check(self, cluster: Cluster, obj: Obj, why: Verdict, scheduled: bool = True) -> None:
        """Raises WriteDenied if `obj` is protected or waits for approval or a schedule, or if this is a dry run."""
        self._require_to_go_on(cluster, obj)
        result, why, cascade = self.foresee(cluster, obj, why)
        if (dry_run := self.in_dry_run(cluster, why)) or not why.delete:
            raise WriteDenied(result, None if why.delete else why.due, dry_run)
        assert not why.warn, "its warning has not stood yet"
        self.cascades[obj["metadata"]["uid"]] = cascade
        if why.approval and not self._approved(obj):
            why = replace(why, deadline=None)
            self.notices.given.append(self.notices.draft(self.dependents(cluster), obj, "approval", why))
            reason = f"{why.reason}; waiting for `{approval_command(obj)}`"
            raise self._denied(cluster, obj, Outcome.HELD, reason, why, alone=True)
        now, section = self._ledger.store.now(), self._job.event.spec.section
        if scheduled and (unkept := self.notices.unkept_promise(self.dependents(cluster), obj, why)):
            self._ask_again((unkept.due or now) - now)
            raise self._denied(cluster, obj, Outcome.HELD, f"{why.reason}; {unkept.reason}", unkept, alone=True)
        for name in dict.fromkeys((cluster.name, self._job.cluster)) if scheduled else ():
            if closed := self._policy.closed(name, section, why.rule, now):
                self._ask_again(closed.opens - now if closed.opens else DAY)
                reason = f"{why.reason}; {closed.reason}"
                denial = self._denied(cluster, obj, Outcome.HELD, reason, replace(why, deadline=closed.opens))
                denial.closed = closed.reason
                raise denial

    def foresee(self, cluster: Cluster, obj: Obj, why: Verdict) -> Foresight:
        """What the policy's own dry run keeps from being deleted is put on record."""
        now = cluster.passed(self._ledger.store.now())
        found = foresee(self._policy, self._job.event.action, self.dependents(cluster), obj, why, now)
        if found.verdict.delete and not terminating(obj) and self._why_dry_run(cluster.name, why.rule):
            self.cascades[obj["metadata"]["uid"]] = found.cascade
            write = Write(cluster, obj, "would-delete", found.verdict)
            self._dry_runs.append(record_of(self._policy, self._job, write, found.cascade))
        return found

    def require_enforcing(self, cluster: Cluster, obj: Obj, why: Verdict) -> None:
        """For the stages before a deletion that will be made on another cluster."""
        if reason := self._why_dry_run(cluster.name):
            own = self._snapshot.cluster(self._job.cluster)
            raise self._denied(own, obj, Outcome.WOULD_DELETE, f"{why.reason}; {reason}", why)

    def dependents(self, cluster: Cluster) -> Dependents:
        if known := self._dependents.get(cluster.name):
            return known
        due_for = self._job.fell_due and self._ledger.store.now() - self._job.fell_due
        return self._dependents.setdefault(cluster.name, Dependents(cluster, self._rejected, due_for))

    def _approved(self, obj: Obj) -> bool:
        """However an object was postponed, what was asked or approved before that ended is void."""
        blobs, uid, until = self._ledger.blobs, obj["metadata"]["uid"], postponed_until(obj)
        for store in (blobs.asked, blobs.approvals) if until else ():
            # An approval in format 1 has no time.
            if isinstance(noted := store.get(uid), dict) and noted.get("at", math.inf) < until:
                store.drop(uid)
        return bool(blobs.approvals.get(uid))

    def _why_dry_run(self, cluster: str, rule: str = "") -> str:
        if (cluster, rule) not in self._modes:
            self._modes[cluster, rule] = self._snapshot.why_dry_run(cluster, self._job.event.spec.section, rule)
        return self._modes[cluster, rule]

    def _ask_again(self, seconds: float) -> None:
        self.ask_again_in = min(max(seconds, 0.01), self.ask_again_in or math.inf)

    def _require_to_go_on(self, cluster: Cluster, obj: Obj) -> None:
        if reason := self._interruption():
            self.interrupted = True
            raise self._denied(cluster, obj, Outcome.HELD, reason)

    def _denied(
        self, cluster: Cluster, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None, alone: bool = False
    ) -> WriteDenied:
        owner = (why and why.owner) or known_owner(self._policy, cluster, obj)
        return WriteDenied(
            result_for(self._job.event.action, cluster.name, obj, outcome, reason, None, why, owner), alone=alone
        )
