"""Turns a Decision that allows no write, or a dry run, into a denial. It also notes what must follow from that."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from deadhead.base.errors import DeadheadError
from deadhead.base.times import DAY
from deadhead.fleet.owners import known_owner
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.queue.job import Job
from deadhead.safety.decision import Decision, State
from deadhead.safety.wording import denied_result, foreseen_result
from deadhead.schema.results import Outcome, Result, Verdict, result_for
from workers.guard.notices import Notices
from workers.guard.records import Write, record_of


class WriteDenied(DeadheadError):
    """The guard did not make the write. The step that asked for it reports `result`, which says why."""

    def __init__(self, result: Result, due: float | None = None, foreseen: bool = False, alone: bool = False) -> None:
        super().__init__(result.reason)
        self.result = result
        self.due = due
        """When time alone will change the answer about an object that is kept."""
        self.foreseen = foreseen
        """True in a dry run, where even `held` and `blocked` are only what would happen."""
        self.alone = alone
        """True if the denial holds no other object of the same rules."""
        self.closed = ""
        """What a closed schedule says, which is true of the other objects of those rules too."""

    @property
    def holds(self) -> bool:
        """Whether the job must keep the object, and try again."""
        return self.result.outcome in (Outcome.HELD, Outcome.BLOCKED) and not self.foreseen


class Checks:
    """The part of one step's guard that writes to no cluster."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, job: Job, interruption: Callable[[], str]) -> None:
        """`interruption` says why this process must make no more writes for now."""
        self._snapshot = snapshot
        self._policy = snapshot.policy
        self._ledger = ledger
        self._job = job
        self._interruption = interruption
        self.interrupted = False
        """A write was denied for this worker's sake or its policy's. The job should simply be run again."""
        self.ask_again_in: float | None = None
        """Set by a hold that will end without a person."""
        self.dependents: dict[str, dict[str, int]] = {}
        """How many objects of each kind go with each object that has passed `check`, by its UID."""
        self.notices = Notices(snapshot.policy, ledger, job)
        self._modes: dict[tuple[str, str], str] = {}
        self._dry_runs: list[Record] = []

    @cached_property
    def dry_run(self) -> bool:
        """Whether nothing may be written to the job's own cluster."""
        if self._job.is_message:
            return self._job.event.dry_run or not self._policy.enforcing
        return self._job.event.dry_run or bool(self._why_dry_run(self._job.cluster))

    def in_dry_run(self, cluster: Cluster, why: Verdict) -> bool:
        if self.dry_run or self._job.is_message:
            return self.dry_run
        return bool(self._why_dry_run(cluster.name, why.rule))

    def check(self, cluster: Cluster, decision: Decision) -> None:
        """Raise WriteDenied unless the decision allows the write and this is no dry run."""
        self._require_to_go_on(cluster, decision.obj)
        verdict = decision.verdict
        if self.in_dry_run(cluster, verdict):
            self.note_dry_run(cluster, decision)
            raise WriteDenied(foreseen_result(decision), None if verdict.delete else verdict.due, foreseen=True)
        assert not (verdict.delete and verdict.warn), "its warning has not stood yet"
        if decision.state is not State.ALLOWED:
            raise self._denial_of(cluster, decision)
        self.dependents[decision.uid] = decision.dependents

    def note_dry_run(self, cluster: Cluster, decision: Decision) -> None:
        """Put on record what the policy's own dry run keeps from being deleted."""
        verdict = decision.verdict
        if verdict.delete and not terminating(decision.obj) and self._why_dry_run(cluster.name, verdict.rule):
            write = Write(cluster, decision.obj, "would-delete", verdict, decision)
            self._dry_runs.append(record_of(self._policy, self._job, write))

    def require_enforcing(self, cluster: Cluster, obj: Obj, why: Verdict) -> None:
        """Deny the stages before a deletion that is to be made on another cluster, if that one is in dry run."""
        if reason := self._why_dry_run(cluster.name):
            own = self._snapshot.cluster(self._job.cluster)
            raise self._denied(own, obj, Outcome.WOULD_DELETE, f"{why.reason}; {reason}", why)

    def ask_again(self, seconds: float) -> None:
        self.ask_again_in = min(max(seconds, 0.01), self.ask_again_in or math.inf)

    def _denial_of(self, cluster: Cluster, decision: Decision) -> WriteDenied:
        verdict, now = decision.verdict, self._ledger.store.now()
        denial = WriteDenied(denied_result(decision), None if verdict.delete else verdict.due, alone=True)
        if decision.state is State.BLOCKED:
            self.ask_again(self.notices.note_blocked(denial.result, announce=True))
        elif decision.state is State.AWAITING_APPROVAL:
            self.notices.ask_for_approval(cluster, decision)
        elif decision.state is State.AWAITING_WARNING:
            self.ask_again((verdict.due or now) - now)
            if decision.needs_a_warning:
                warning = replace(verdict, deadline=now + verdict.warn_for)
                self.notices.given.append(self.notices.draft(cluster, decision, "warned", warning))
        elif decision.state is State.AWAITING_SCHEDULE and decision.closed:
            self.ask_again(decision.closed.opens - now if decision.closed.opens else DAY)
            denial.alone = False
            denial.closed = decision.closed.reason
        return denial

    def _why_dry_run(self, cluster: str, rule: str = "") -> str:
        if (cluster, rule) not in self._modes:
            self._modes[cluster, rule] = self._snapshot.why_dry_run(cluster, self._job.event.spec.section, rule)
        return self._modes[cluster, rule]

    def _require_to_go_on(self, cluster: Cluster, obj: Obj) -> None:
        if reason := self._interruption():
            self.interrupted = True
            raise self._denied(cluster, obj, Outcome.HELD, reason)

    def _denied(
        self, cluster: Cluster, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None
    ) -> WriteDenied:
        owner = (why and why.owner) or known_owner(self._policy, cluster, obj)
        return WriteDenied(result_for(self._job.event.action, cluster.name, obj, outcome, reason, None, why, owner))
