"""Turns a dry run, or a Decision that allows no write, into a denial.

A denial often has consequences beside its result: an approver must be asked, a late warning must be sent, or the object
must be looked at again at some time. Those are noted here too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from deadhead.base.errors import Conflict, DeadheadError
from deadhead.base.times import DAY
from deadhead.fleet.owners import owner_if_known
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.queue.job import Job, JobKind
from deadhead.safety.decision import Decision, DecisionState
from deadhead.safety.installations import RECORDS_CHANGING
from deadhead.safety.proposal import on_schedule
from deadhead.safety.wording import denied_result, planned_result
from deadhead.schema.results import Notice, Outcome, Result, Verdict, result_for
from workers.guard.notices import Notices
from workers.guard.records import Write, audit_record_of

SHORTEST_WAIT = 0.01
"""No wait is shorter than this many seconds, since a wait of zero would read as having no time to retry."""


@dataclass(eq=False)
class WriteDenied(DeadheadError):
    """The guard did not make the write.

    The step that asked for it says how it ends, usually by `Context.end_as_denied`.
    """

    result: Result
    """The result to report for the object. Its reason says why there was no write."""
    decision: Decision | None = None
    """The decision that the guard was given, if the write would have deleted its object or prepared that."""
    by_the_decision: bool = False
    """The decision itself allows no write. Otherwise the work is held, as by a pause or a budget."""
    retry_in: float | None = None
    """The seconds after which the answer may change without a person."""
    in_dry_run: bool = False
    """This is a dry run, where even `held` and `blocked` are only what would happen."""
    interrupted: bool = False
    """The cause lies with this worker or its policy, so the step should simply run again."""
    holds_this_object_only: bool = False
    """The denial is about this object alone, so the step can go on with the other objects of its batch."""
    holds_this_owner_only: bool = False
    """An owner's own budget is spent, so the step can go on with the objects of other owners."""

    def __str__(self) -> str:
        return self.result.reason

    @property
    def is_a_hold(self) -> bool:
        """Whether the write is still wanted, and must be tried again."""
        return self.result.outcome in (Outcome.HELD, Outcome.BLOCKED) and not self.in_dry_run


class Checks:
    """The part of the guard that writes to no cluster. `Guard` extends it, and nothing else makes one."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, job: Job, interruption: Callable[[], str]) -> None:
        """Set up the checks for one step. `interruption` returns why this worker must stop writing, or ""."""
        self._snapshot = snapshot
        self._policy = snapshot.policy
        self._ledger = ledger
        self._job = job
        self._interruption = interruption
        self.dependents: dict[str, dict[str, int]] = {}
        """How many objects of each kind go with each object that has passed `check`, by its UID."""
        self.notices = Notices(snapshot.policy, ledger, job)
        self._dry_run_reasons: dict[tuple[str, str], str] = {}
        self.dry_run_verdicts: list[AuditRecord] = []
        """An audit record for each object that only the policy's dry-run mode has kept from being deleted."""

    @cached_property
    def dry_run(self) -> bool:
        """Whether nothing may be written to the job's own cluster."""
        # A background job, such as sending messages, is about no cluster. It writes if anything in the policy enforces.
        if self._job.kind is JobKind.BACKGROUND:
            return self._job.event.dry_run or not self._policy.enforcing
        return self._job.event.dry_run or bool(self._why_dry_run(self._job.cluster))

    def in_dry_run(self, cluster: Cluster, verdict: Verdict) -> bool:
        """Tell whether a write to this cluster under the verdict's rule is a dry run. Each can have its own mode."""
        if self.dry_run or self._job.kind is JobKind.BACKGROUND:
            return self.dry_run
        return bool(self._why_dry_run(cluster.name, verdict.rule))

    def check(self, cluster: Cluster, decision: Decision) -> None:
        """Raise WriteDenied unless the decision allows the write and this is no dry run."""
        self._deny_if_interrupted(cluster, decision.obj)
        verdict = decision.verdict
        if self.in_dry_run(cluster, verdict):
            self.note_dry_run(cluster, decision)
            raise WriteDenied(planned_result(decision), decision, by_the_decision=True, in_dry_run=True)
        assert not (verdict.delete and verdict.warn_now), "a step must not delete an object whose warning is still due"
        if verdict.blocker and verdict.blocker.cause == RECORDS_CHANGING:
            raise Conflict(verdict.blocker.problem)  # No person needs to hear of that. The step reads again.
        if decision.state is not DecisionState.ALLOWED:
            raise self._denial_by_the_decision(cluster, decision)
        self.dependents[decision.uid] = decision.dependents

    def note_dry_run(self, cluster: Cluster, decision: Decision) -> None:
        """Put on record what the policy's own dry run keeps from being deleted."""
        verdict = decision.verdict
        if verdict.delete and not terminating(decision.obj) and self._why_dry_run(cluster.name, verdict.rule):
            write = Write(cluster, decision.obj, "would-delete", verdict, decision)
            self.dry_run_verdicts.append(audit_record_of(self._policy, self._job, write, decision.savings))

    def require_enforcing(self, cluster: Cluster, obj: Obj, verdict: Verdict) -> None:
        """Deny the stages before a deletion that is to be made on another cluster, if that one is in dry run."""
        if reason := self._why_dry_run(cluster.name):
            job_cluster = self._snapshot.cluster(self._job.cluster)
            raise self._denial(job_cluster, obj, Outcome.WOULD_DELETE, f"{verdict.reason}; {reason}", verdict)

    def _denial_by_the_decision(self, cluster: Cluster, decision: Decision) -> WriteDenied:
        """Make the denial for a decision that allows no write, and note what must follow from its state."""
        verdict = decision.verdict
        now = self._ledger.store.now()
        denial = WriteDenied(denied_result(decision), decision, by_the_decision=True, holds_this_object_only=True)
        if decision.state is DecisionState.BLOCKED:
            denial.retry_in = self.notices.note_blocked(denial.result, announce=True)
        elif decision.state is DecisionState.AWAITING_APPROVAL:
            self.notices.ask_for_approval(cluster, decision)
        elif decision.state is DecisionState.AWAITING_WARNING:
            denial.retry_in = max((verdict.due or now) - now, SHORTEST_WAIT)
            if decision.needs_a_warning:
                self.notices.ready.append(self._late_warning(cluster, decision))
        elif decision.state is DecisionState.AWAITING_SCHEDULE and decision.closed:
            opens = decision.closed.opens
            denial.retry_in = max(opens - now, SHORTEST_WAIT) if opens else DAY
            denial.holds_this_object_only = False
        return denial

    def _late_warning(self, cluster: Cluster, decision: Decision) -> Notice:
        """Word the warning for an object that is due, and whose present owner has had none."""
        deadline = self._ledger.store.now() + decision.verdict.warn_for
        verdict = replace(decision.verdict, deadline=deadline, hibernate_for=0)
        verdict = on_schedule(verdict, decision.proposal, self._policy)
        return self.notices.draft(cluster, decision, "warned", verdict)

    def _why_dry_run(self, cluster: str, rule: str = "") -> str:
        """Say which setting of the policy makes this a dry run, or return an empty string if none does."""
        if (cluster, rule) not in self._dry_run_reasons:
            self._dry_run_reasons[cluster, rule] = self._snapshot.why_dry_run(
                cluster, self._job.event.spec.section, rule
            )
        return self._dry_run_reasons[cluster, rule]

    def _deny_if_interrupted(self, cluster: Cluster, obj: Obj) -> None:
        if reason := self._interruption():
            raise replace(self._denial(cluster, obj, Outcome.HELD, reason), interrupted=True)

    def _denial(
        self, cluster: Cluster, obj: Obj, outcome: Outcome, reason: str, verdict: Verdict | None = None
    ) -> WriteDenied:
        owner = verdict.owner if verdict and verdict.owner else owner_if_known(self._policy, cluster, obj)
        result = result_for(self._job.event.action, cluster.name, obj, outcome, reason, None, verdict, owner)
        return WriteDenied(result)
