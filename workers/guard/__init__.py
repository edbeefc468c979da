"""Makes every write: protection, mode, approval, pause, budget, the audit record, and only then the call."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Self, TypeVar

from deadhead.base.errors import Conflict, DeadheadError, Gone, Permanent
from deadhead.base.logs import log
from deadhead.base.times import MINUTE
from deadhead.fleet.clocks import WARNINGS, clock_name
from deadhead.fleet.contents import has_contents
from deadhead.fleet.dependents import Rejected
from deadhead.fleet.redaction import discreetly
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.clocks import stop_clocks
from deadhead.ledger.limits import Charge
from deadhead.ledger.queue.job import Job, State
from deadhead.schema.results import Notice, Outcome, Verdict
from workers.guard.backups import Backups
from workers.guard.checks import Checks, WriteDenied
from workers.guard.permits import Permits
from workers.guard.records import Write, charge_for, record_of

__all__ = ["First", "Guard", "WriteDenied"]

REPLICA_RECHECK, BACKUP_RECHECK = 5, 10 * MINUTE

T = TypeVar("T")

First = Callable[[], object] | None
"""Runs once the write is admitted and on record, just before its call. If it fails, so does the write."""


class Guard(Checks):
    """Makes one job's writes. Each method either makes its call, or raises WriteDenied, or fails."""

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, rejected: Rejected, interruption: Callable[[], str]
    ) -> None:
        super().__init__(snapshot, ledger, job, rejected, interruption)
        self._backups = Backups(ledger.blobs.backups, snapshot.policy.retention, job.event.action)
        self._backs_up, self._permits = job.event.spec.backs_up, Permits(ledger, job)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._permits.flush()
        with suppress(DeadheadError):  # The next sweep finds them again.
            self._ledger.dry_runs.note(self._dry_runs, self._policy.retention.audit)

    def expecting(
        self, cluster: Cluster, deletions: Sequence[tuple[Obj, Verdict, Obj | None]]
    ) -> AbstractContextManager[None]:
        """Lets `delete` be quicker for these, by backing them up and asking pause and budget about them together.

        Each comes with all of its object, if the caller has read that.
        """
        # Past a closed schedule a permit would get no use.
        closed = self._policy.closed(cluster.name, self._job.event.spec.section, "", self._ledger.store.now())
        if self.dry_run or cluster.rate_limited or closed:
            deletions = []
        if self._backs_up and deletions:
            deletions = self._backed_up(cluster, deletions)
        return self._ahead([Write(cluster, obj, _deletion(why), why) for obj, why, _ in deletions], charged=True)

    def expecting_to_create(
        self, cluster: Cluster, manifests: Sequence[tuple[Obj, Verdict]]
    ) -> AbstractContextManager[None]:
        real = (Write(cluster, obj, "create", why) for obj, why in manifests if not self.in_dry_run(cluster, why))
        return self._ahead(list(real), charged=False)

    def delete(
        self,
        cluster: Cluster,
        resource: Resource,
        obj: Obj,
        why: Verdict,
        charged_as: Obj | None = None,
        first: First = None,
        whole: Obj | None = None,
    ) -> Obj:
        """Deletes `obj` if it is still as it was read. `charged_as` is another object that goes with it.

        `whole` is all of `obj`, for its backup, if the caller has read that.
        """
        write = Write(cluster, obj, _deletion(why), why)
        self.check(cluster, obj, replace(why, approval=False, warn_for=0) if charged_as else why)
        if charged_as:
            self.check(cluster, charged_as, why)
        if self._backs_up and (no_room := self._backups.save(cluster, resource, obj, whole)):
            self.ask_again_in = BACKUP_RECHECK
            raise self._denied(cluster, obj, Outcome.HELD, no_room)
        charge = self._charge(charged_as or obj, why, deletes=True)
        return self._make(write, lambda: writes.delete(cluster, resource, obj, force=why.force), charge, first=first)

    def prepare(
        self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, why: Verdict, first: First = None
    ) -> Obj:
        """A patch on the way to deleting `obj`. It meets every check that the deletion will."""
        self.check(cluster, obj, why, scheduled=verb != "warn")
        if verb == "warn":
            self._ledger.outbox.drop_receipt(obj["metadata"]["uid"])
        write, charge = Write(cluster, obj, verb, why), self._charge(obj, why, deletes=False)
        return self._make(write, lambda: writes.patch(cluster, resource, obj, changes), charge, first=first)

    def delete_through(
        self, cluster: Cluster, obj: Obj, verb: str, why: Verdict, call: Callable[[], T], first: First
    ) -> T:
        """Lets `call` ask another service to delete `obj`."""
        self.check(cluster, obj, why)
        return self._make(Write(cluster, obj, verb, why), call, self._charge(obj, why, deletes=True), first=first)

    def undo(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, why: Verdict) -> Obj:
        """Takes back a `prepare`. Only a dry run stops it."""
        undone = self.call(cluster, obj, verb, why, lambda: writes.patch(cluster, resource, obj, changes), False)
        charge, rules = self._charge(obj, why, deletes=False), self._policy.rule_names
        self._ledger.limits.release(replace(charge, narrower=(*charge.narrower, *((name, 0) for name in rules))))
        return undone

    def warn(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, why: Verdict, notice: Notice) -> Obj:
        """A patch that tells an owner of an expiry to come. It takes no place in the budget."""
        if notice.promised:  # Should this notice be lost, the receipt for an earlier one must not count.
            self._ledger.outbox.drop_receipt(obj["metadata"]["uid"])
        warned = self.call(cluster, obj, "warn", why, lambda: writes.patch(cluster, resource, obj, changes))
        self.notices.given.append(notice)
        return warned

    def postpone(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, why: Verdict) -> Obj:
        """It can only delay a deletion, so no pause holds it."""
        return self.call(cluster, obj, "postpone", why, lambda: writes.patch(cluster, resource, obj, changes), False)

    def void_decisions(self, cluster: Cluster, resource: Resource, obj: Obj) -> None:
        """Its approval and its warning count no more, and the jobs that wait with it look again."""
        ledger, uid = self._ledger, obj["metadata"]["uid"]
        ledger.blobs.approvals.drop(uid)
        ledger.blobs.asked.drop(uid)
        ledger.outbox.drop_receipt(uid)
        stop_clocks(ledger.store, cluster.name, {clock_name(WARNINGS, resource): [uid]})
        ledger.controls.wake([State.HELD], lambda job: job.is_about(uid))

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
        return bool(uid and (self._job.crashes or self._job.attempts) and self._ledger.limits.may_have_deleted(uid))

    def _backed_up(
        self, cluster: Cluster, deletions: Sequence[tuple[Obj, Verdict, Obj | None]]
    ) -> list[tuple[Obj, Verdict, Obj | None]]:
        """Whatever stands in the way of the others, `delete` meets it again and says so."""
        passed = []
        for obj, why, whole in deletions:
            with suppress(DeadheadError):
                if whole and not has_contents(whole):
                    self.check(cluster, obj, why)
                    passed.append(whole)
        with suppress(DeadheadError):
            self._backups.save_all(cluster, passed)
        return [each for each in deletions if self._backups.has(each[0])]

    def _ahead(self, expected: list[Write], charged: bool) -> AbstractContextManager[None]:
        # Past a rate limit a permit would wait too long for its use.
        return self._permits.ahead(
            [
                (self._record(each), self._charge(each.obj, each.why, deletes=True) if charged else None)
                for each in expected
                if not each.cluster.rate_limited
            ]
        )

    def _charge(self, obj: Obj, why: Verdict, deletes: bool) -> Charge:
        return charge_for(self._policy, self._job, obj, why, deletes)

    def _record(self, write: Write) -> Record:
        uid = write.obj["metadata"].get("uid")
        return record_of(self._policy, self._job, write, self.cascades.get(uid), self._backups.freed.get(uid))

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
        permit = self._permits.take(self._record(write), charge, pausable)
        admission = permit.admission
        if admission.held:
            self.interrupted |= admission.disputed
            if admission.passing:
                self._ask_again(REPLICA_RECHECK)
            if admission.tripped:
                tripped = Verdict(False, write.why.rule, admission.held, owner=permit.record.owner)
                self.notices.given.append(
                    self.notices.draft(self.dependents(write.cluster), write.obj, "breaker-tripped", tripped)
                )
                log.error("breaker tripped", reason=admission.held)
            raise self._denied(write.cluster, write.obj, Outcome.HELD, admission.held, write.why)
        try:
            if first:
                first()
            reply = discreetly(call, write.obj)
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


def _deletion(why: Verdict) -> str:
    return "force-delete" if why.force else "delete"
