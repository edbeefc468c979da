"""Makes every write to an outside system.

The guard decides nothing about an object. To delete one, or to prepare that, a step hands it a `Decision` from
`deadhead.safety`. If that allows the write and this is no dry run, the guard saves a backup, asks the ledger for a
permit, and makes the call. The permit covers the workers' agreement, pauses and budgets, and leaves the audit record.

A decision holds only while its evidence is recent. Just before the call, the guard refuses one that has grown old or
that a person has objected to since. The step then reads and decides again, as it does after any conflict.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from deadhead.base.errors import Conflict, DeadheadError, Gone, OutdatedDecision, Permanent
from deadhead.base.logs import log
from deadhead.base.times import MINUTE
from deadhead.fleet.redaction import redact_refusal
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.limits import Charge
from deadhead.ledger.objects import transitions
from deadhead.ledger.queue.job import Job
from deadhead.safety.contents import has_contents
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, State, blocked
from deadhead.safety.gaps import TOO_SLOW
from deadhead.schema.results import Notice, Outcome, Verdict
from workers.guard.backups import Backups
from workers.guard.checks import Checks, WriteDenied
from workers.guard.permits import Permits
from workers.guard.records import Write, charge_for, record_of

__all__ = ["First", "Guard", "WriteDenied"]

REPLICA_RECHECK, BACKUP_RECHECK = 5, 10 * MINUTE
FRESH_READINGS = 4
"""If an object's evidence has grown old this often in one step, it cannot be read fast enough."""

T = TypeVar("T")

First = Callable[[], object] | None
"""Runs once the write is admitted and on record, just before its call. If it fails, so does the write."""


class Guard(Checks):
    """Makes one job's writes. Each method either makes its call, or raises WriteDenied, or fails."""

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, decider: Decider, interruption: Callable[[], str]
    ) -> None:
        super().__init__(snapshot, ledger, job, interruption)
        self._decider = decider
        self._backups = Backups(ledger.blobs.backups, snapshot.policy, job.event.action)
        self._backs_up = job.event.spec.backs_up
        self._permits = Permits(ledger, job, decider.names_of)
        self._outdated = Counter[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._permits.flush()

    def expecting(
        self, cluster: Cluster, deletions: Sequence[tuple[Decision, Obj | None]]
    ) -> AbstractContextManager[None]:
        """Let `delete` be quicker for these, by backing them up and asking pause and budget about them together.

        Each decision comes with all of its object, if the caller has read that. Whatever stands in the way of one,
        `delete` meets it again and says so.
        """
        allowed = [
            (decision, whole)
            for decision, whole in deletions
            if decision.state is State.ALLOWED and not self.in_dry_run(cluster, decision.verdict)
        ]
        if cluster.rate_limited:  # A permit would wait too long for its use.
            allowed = []
        if self._backs_up and allowed:
            with suppress(DeadheadError):
                self._backups.save_all(cluster, [whole for _, whole in allowed if whole and not has_contents(whole)])
            allowed = [(decision, whole) for decision, whole in allowed if self._backups.has(decision.obj)]
        return self._ahead([_deletion(cluster, decision) for decision, _ in allowed], charged=True)

    def expecting_to_create(
        self, cluster: Cluster, manifests: Sequence[tuple[Obj, Verdict]]
    ) -> AbstractContextManager[None]:
        real = (Write(cluster, obj, "create", why) for obj, why in manifests if not self.in_dry_run(cluster, why))
        return self._ahead(list(real), charged=False)

    def delete(
        self,
        cluster: Cluster,
        resource: Resource,
        decision: Decision,
        stands_for: Decision | None = None,
        first: First = None,
        whole: Obj | None = None,
    ) -> Obj:
        """Delete the decision's object if it is still as it was read.

        `stands_for` is the decision on a shoot that goes with the object. The shoot is then what is charged.
        `whole` is all of the object, for its backup, if the caller has read that.
        """
        obj, why = decision.obj, decision.verdict
        self.check(cluster, decision)
        if stands_for:
            self.check(self._snapshot.cluster(self._job.cluster), stands_for)
            decision = replace(decision, good_until=min(decision.good_until, stands_for.good_until))
        if self._backs_up and (no_room := self._backups.save(cluster, resource, obj, whole)):
            raise replace(
                self._denied(cluster, obj, Outcome.HELD, no_room, why), decision=decision, retry_in=BACKUP_RECHECK
            )
        charge = self._charge((stands_for or decision).obj, why.rules, deletes=True)
        call = partial(writes.delete, cluster, resource, obj, force=why.force)
        return self._make(_deletion(cluster, decision), call, charge, first=first)

    def prepare(
        self, cluster: Cluster, resource: Resource, decision: Decision, changes: Obj, verb: str, first: First = None
    ) -> Obj:
        """Patch the decision's object on the way to its deletion. That takes its place in the budget already."""
        self.check(cluster, decision)
        obj, why = decision.obj, decision.verdict
        if verb == "warn":
            self._ledger.objects.edit([decision.uid], transitions.about_to_be_warned)
        write, charge = Write(cluster, obj, verb, why, decision), self._charge(obj, why.rules, deletes=False)
        return self._make(write, lambda: writes.patch(cluster, resource, obj, changes), charge, first=first)

    def delete_through(self, cluster: Cluster, decision: Decision, verb: str, call: Callable[[], T], first: First) -> T:
        """Let `call` ask another service to delete the decision's object."""
        self.check(cluster, decision)
        charge = self._charge(decision.obj, decision.verdict.rules, deletes=True)
        return self._make(Write(cluster, decision.obj, verb, decision.verdict, decision), call, charge, first=first)

    def undo(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, why: Verdict) -> Obj:
        """Take back a `prepare`. Only a dry run stops that."""
        undone = self.call(cluster, obj, verb, why, lambda: writes.patch(cluster, resource, obj, changes), False)
        self._ledger.limits.release(self._charge(obj, self._policy.rule_names, deletes=False))
        return undone

    def warn(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, why: Verdict, notice: Notice) -> Obj:
        """Make a patch that tells an owner of an expiry to come. It takes no place in the budget."""
        if notice.promised:
            self._ledger.objects.edit([obj["metadata"]["uid"]], transitions.about_to_be_warned)
        warned = self.call(cluster, obj, "warn", why, lambda: writes.patch(cluster, resource, obj, changes))
        self.notices.given.append(notice)
        return warned

    def record_wish(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, why: Verdict) -> Obj:
        """Write a person's postponement or rejection on the object. That deletes nothing, so no pause holds it."""
        return self.call(cluster, obj, verb, why, lambda: writes.patch(cluster, resource, obj, changes), False)

    def patch(
        self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, why: Verdict, subresource: str = ""
    ) -> Obj:
        return self.call(cluster, obj, "patch", why, lambda: writes.patch(cluster, resource, obj, changes, subresource))

    def apply(
        self, cluster: Cluster, resource: Resource, manifest: Obj, why: Verdict, manager: str, force: bool = False
    ) -> Obj:
        return self.call(
            cluster, manifest, "apply", why, lambda: writes.apply(cluster, resource, manifest, manager, force=force)
        )

    def create(
        self, cluster: Cluster, resource: Resource, manifest: Obj, why: Verdict, manager: str = writes.MANAGER
    ) -> Obj:
        return self.call(cluster, manifest, "create", why, lambda: writes.create(cluster, resource, manifest, manager))

    def call(
        self, cluster: Cluster, obj: Obj, verb: str, why: Verdict, call: Callable[[], T], pausable: bool = True
    ) -> T:
        """Any write about `obj` that deletes nothing."""
        write = Write(cluster, obj, verb, why)
        if self.in_dry_run(cluster, why):
            raise self._denied(cluster, obj, Outcome.DONE, f"dry run: would {verb}: {why.reason}")
        return self._make(write, call, pausable=pausable)

    def deleted_unanswered(self, uid: str | None) -> bool:
        """For an object that is gone: whether that is the work of an attempt that crashed, or lost its answer."""
        return bool(
            uid
            and (self._job.progress.crashes or self._job.progress.attempts)
            and self._ledger.limits.may_have_deleted(uid)
        )

    def _ahead(self, expected: list[Write], charged: bool) -> AbstractContextManager[None]:
        # Past a rate limit a permit would wait too long for its use.
        return self._permits.ahead(
            [
                (self._record(each), self._charge(each.obj, each.why.rules, deletes=True) if charged else None)
                for each in expected
                if not each.cluster.rate_limited
            ]
        )

    def _charge(self, obj: Obj, rules: Iterable[str], deletes: bool) -> Charge:
        # A cluster with several names has one budget, under the first of them in the alphabet.
        cluster = min(self._decider.names_of(self._job.cluster))
        return charge_for(self._policy, cluster, obj, rules, deletes)

    def _record(self, write: Write) -> Record:
        return record_of(self._policy, self._job, write, self._backups.freed.get(write.obj["metadata"].get("uid")))

    def _require_up_to_date(self, write: Write) -> None:
        """Raise OutdatedDecision unless the write's evidence is still recent, and no one has objected since."""
        if not (decision := write.decision):
            return
        if self._decider.records.objections() != decision.record.objections:
            raise OutdatedDecision("a rejection or postponement has come in since it was decided on")
        if time.monotonic() < decision.good_until:
            return
        self._outdated[decision.uid] += 1
        if self._outdated[decision.uid] < FRESH_READINGS:
            raise OutdatedDecision("its evidence has grown too old")
        too_slow = replace(decision, state=State.BLOCKED, verdict=blocked(decision.verdict, TOO_SLOW))
        denial = self._denial_of(write.cluster, too_slow)
        denial.alone = False  # The other objects would each take as long to find that out.
        raise denial

    def _make(
        self,
        write: Write,
        call: Callable[[], T],
        charge: Charge | None = None,
        pausable: bool = True,
        first: First = None,
    ) -> T:
        if pausable:
            self._require_to_go_on(write.cluster, write.obj)
        write.cluster.wait_for_turn()
        if pausable:
            self._require_to_go_on(write.cluster, write.obj)
        self._require_up_to_date(write)
        permit = self._permits.take(self._record(write), charge, pausable)
        admission = permit.admission
        if admission.held:
            denial = self._denied(write.cluster, write.obj, Outcome.HELD, admission.held, write.why)
            denial.decision = write.decision
            denial.interrupted = admission.disputed
            denial.retry_in = REPLICA_RECHECK if admission.passing else None
            if admission.tripped:
                self.notices.note_tripped_breaker(write.obj, denial.result)
                log.error("breaker tripped", reason=admission.held)
            raise denial
        try:
            if first:
                first()
            if write.decision and time.monotonic() > write.decision.good_until:  # The permit has taken a while.
                raise OutdatedDecision("its evidence has grown too old")
            reply = redact_refusal(call, write.obj, write.cluster)
        except (Permanent, Conflict, Gone) as refusal:
            if charge:
                # A deletion that was prepared keeps its place in the budget when the object merely changes.
                routine = isinstance(refusal, Conflict) and self._job.event.spec.undoable and charge.deletes
                self._ledger.limits.refund(charge, admission, release=not routine)
            self._permits.conclude(permit, f"refused: {refusal}")
            raise
        except DeadheadError as error:
            self._permits.conclude(permit, f"unknown: {error}")
            raise
        self._permits.conclude(permit, "accepted")
        return reply


def _deletion(cluster: Cluster, decision: Decision) -> Write:
    verb = "force-delete" if decision.verdict.force else "delete"
    return Write(cluster, decision.obj, verb, decision.verdict, decision)
