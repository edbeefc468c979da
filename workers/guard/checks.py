"""Turns a Decision that allows no write, or a dry run, into a denial. It also notes what must follow from that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from deadhead.base.errors import DeadheadError
from deadhead.base.times import DAY
from deadhead.fleet.owners import known_owner
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.queue.job import Job, Kind
from deadhead.safety.decision import Decision, State, on_schedule
from deadhead.safety.wording import denied_result, foreseen_result
from deadhead.schema.results import Notice, Outcome, Result, Verdict, result_for
from workers.guard.notices import Notices
from workers.guard.records import Write, record_of

SHORTEST_WAIT = 0.01


@dataclass(eq=False)
class WriteDenied(DeadheadError):
    """The guard did not make the write. The step that asked for it says how it ends, usually by `Context.denied`."""

    result: Result
    """Says why."""
    decision: Decision | None = None
    """The decision that the guard was given, if the write would have deleted its object or prepared that."""
    by_the_decision: bool = False
    """The decision itself allows no write. Otherwise the work is held, as by a pause or a budget."""
    retry_in: float | None = None
    """The seconds after which the answer may change without a person."""
    foreseen: bool = False
    """True in a dry run, where even `held` and `blocked` are only what would happen."""
    interrupted: bool = False
    """The cause lies with this worker or its policy, so the step should simply run again."""
    alone: bool = False
    """True if the denial holds no other object of the same rules."""

    def __str__(self) -> str:
        return self.result.reason

    @property
    def holds(self) -> bool:
        """Whether the write is still wanted, and must be tried again."""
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
        self.dependents: dict[str, dict[str, int]] = {}
        """How many objects of each kind go with each object that has passed `check`, by its UID."""
        self.notices = Notices(snapshot.policy, ledger, job)
        self._modes: dict[tuple[str, str], str] = {}
        self.dry_run_verdicts: list[Record] = []
        """What the policy's own dry run has kept from being deleted."""

    @cached_property
    def dry_run(self) -> bool:
        """Whether nothing may be written to the job's own cluster."""
        if self._job.kind is Kind.BACKGROUND:
            return self._job.event.dry_run or not self._policy.enforcing
        return self._job.event.dry_run or bool(self._why_dry_run(self._job.cluster))

    def in_dry_run(self, cluster: Cluster, why: Verdict) -> bool:
        if self.dry_run or self._job.kind is Kind.BACKGROUND:
            return self.dry_run
        return bool(self._why_dry_run(cluster.name, why.rule))

    def check(self, cluster: Cluster, decision: Decision) -> None:
        """Raise WriteDenied unless the decision allows the write and this is no dry run."""
        self._require_to_go_on(cluster, decision.obj)
        verdict = decision.verdict
        if self.in_dry_run(cluster, verdict):
            self.note_dry_run(cluster, decision)
            raise WriteDenied(foreseen_result(decision), decision, by_the_decision=True, foreseen=True)
        assert not (verdict.delete and verdict.warn), "its warning has not stood yet"
        if decision.state is not State.ALLOWED:
            raise self._denial_of(cluster, decision)
        self.dependents[decision.uid] = decision.dependents

    def note_dry_run(self, cluster: Cluster, decision: Decision) -> None:
        """Put on record what the policy's own dry run keeps from being deleted."""
        verdict = decision.verdict
        if verdict.delete and not terminating(decision.obj) and self._why_dry_run(cluster.name, verdict.rule):
            write = Write(cluster, decision.obj, "would-delete", verdict, decision)
            self.dry_run_verdicts.append(record_of(self._policy, self._job, write))

    def require_enforcing(self, cluster: Cluster, obj: Obj, why: Verdict) -> None:
        """Deny the stages before a deletion that is to be made on another cluster, if that one is in dry run."""
        if reason := self._why_dry_run(cluster.name):
            own = self._snapshot.cluster(self._job.cluster)
            raise self._denied(own, obj, Outcome.WOULD_DELETE, f"{why.reason}; {reason}", why)

    def _denial_of(self, cluster: Cluster, decision: Decision) -> WriteDenied:
        verdict, now = decision.verdict, self._ledger.store.now()
        denial = WriteDenied(denied_result(decision), decision, by_the_decision=True, alone=True)
        if decision.state is State.BLOCKED:
            denial.retry_in = self.notices.note_blocked(denial.result, announce=True)
        elif decision.state is State.AWAITING_APPROVAL:
            self.notices.ask_for_approval(cluster, decision)
        elif decision.state is State.AWAITING_WARNING:
            denial.retry_in = max((verdict.due or now) - now, SHORTEST_WAIT)
            if decision.needs_a_warning:
                self.notices.given.append(self._late_warning(cluster, decision))
        elif decision.state is State.AWAITING_SCHEDULE and decision.closed:
            denial.retry_in = max(decision.closed.opens - now, SHORTEST_WAIT) if decision.closed.opens else DAY
            denial.alone = False
        return denial

    def _late_warning(self, cluster: Cluster, decision: Decision) -> Notice:
        """Word the warning for an object that is due, and whose present owner has had none."""
        verdict = replace(decision.verdict, hibernate_for=0)
        verdict = replace(verdict, deadline=self._ledger.store.now() + verdict.warn_for)
        return self.notices.draft(cluster, decision, "warned", on_schedule(verdict, decision.proposal, self._policy))

    def _why_dry_run(self, cluster: str, rule: str = "") -> str:
        if (cluster, rule) not in self._modes:
            self._modes[cluster, rule] = self._snapshot.why_dry_run(cluster, self._job.event.spec.section, rule)
        return self._modes[cluster, rule]

    def _require_to_go_on(self, cluster: Cluster, obj: Obj) -> None:
        if reason := self._interruption():
            raise replace(self._denied(cluster, obj, Outcome.HELD, reason), interrupted=True)

    def _denied(
        self, cluster: Cluster, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None
    ) -> WriteDenied:
        owner = (why and why.owner) or known_owner(self._policy, cluster, obj)
        return WriteDenied(result_for(self._job.event.action, cluster.name, obj, outcome, reason, None, why, owner))
