"""Makes every write to an outside system.

The guard decides nothing about an object. To delete one, or to prepare that, a step hands it a `Decision` from
`deadhead.safety`. If that allows the write and this is no dry run, the guard saves a backup, asks the ledger for a
permit, and makes the call. The permit covers the workers' agreement, pauses and budgets, and leaves the audit record.

A decision holds only while its evidence is recent. Just before the call, the guard refuses one that has grown old or
that a person has objected to since. The step then reads and decides again, as it does after any conflict.

When the guard does not make a write, it raises `WriteDenied` with the result to report. That is also how a dry run
ends each write, so a step has one path for both modes.

`Guard._write` is the one path that every write takes. `checks` turns decisions and dry runs into denials, `permits`
talks to the ledger, `records` words the audit record, `backups` saves objects, `notices` collects what people must be
told, `uninstalling` has the writes of a Helm uninstall, and `services` has those to systems other than Kubernetes.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from deadhead.base.errors import Conflict, DeadheadError, Gone, LeaseLost, OutdatedDecision, Permanent
from deadhead.base.logs import log
from deadhead.fleet.owners import owner_if_known
from deadhead.fleet.redaction import redact_refusal
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.releases import holds_releases
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger import Ledger
from deadhead.ledger.audit import DELETION_VERBS, AuditRecord
from deadhead.ledger.limits import Admission, Charge
from deadhead.ledger.objects import transitions
from deadhead.ledger.queue.job import Job
from deadhead.ledger.series import to_be_counted
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, DecisionState, as_blocked
from deadhead.safety.gaps import TOO_SLOW
from deadhead.schema.results import Notice, Outcome, Verdict
from deadhead.schema.savings import Savings
from workers.guard.backups import Backups, NotSaved
from workers.guard.checks import Checks, WriteDenied
from workers.guard.permits import POST_EVENT, Permits
from workers.guard.records import Write, audit_record_of, charge_for
from workers.guard.uninstalling import Uninstaller

__all__ = ["BeforeCall", "Guard", "Uninstaller", "WriteDenied"]

PASSING_HOLD_RECHECK = 5
"""A hold that ends by itself, such as the wait for a Redis replica, is checked again after this many seconds."""
MAX_TIMES_OUTDATED = 4
"""If an object's evidence has grown old this often in one step, it cannot be read fast enough."""

T = TypeVar("T")

BeforeCall = Callable[[], object] | None
"""A function that runs once a write has its permit, just before the call. If the function fails, so does the write."""


class Guard(Checks):
    """Makes the writes of one step. The engine makes it, and the step reaches it as `ctx.guard`.

    Each method either makes its call, or raises `WriteDenied`, or raises the error with which the call has failed.
    Leaving the guard's `with` block sends the last results to the audit log.
    """

    def __init__(
        self, snapshot: Snapshot, ledger: Ledger, job: Job, decider: Decider, interruption: Callable[[], str]
    ) -> None:
        super().__init__(snapshot, ledger, job, interruption)
        self._decider = decider
        self._backups = Backups(ledger, snapshot.policy, job.event.action, decider.readings)
        self._backs_up = job.event.spec.backs_up
        self._permits = Permits(ledger, job, decider.names_of)
        self._times_outdated = Counter[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._permits.flush()

    def expecting_to_delete(
        self, cluster: Cluster, deletions: Sequence[tuple[Decision, Obj | None]]
    ) -> AbstractContextManager[None]:
        """Speed up the `delete` calls in a `with` block, by saving their backups and taking their permits together.

        Each decision comes with the whole of its object, if the caller has read that. This is only a shortcut. Whatever
        stands in the way of one deletion is ignored here, because `delete` meets it again and reports it.
        """
        allowed = [
            (decision, whole)
            for decision, whole in deletions
            if decision.state is DecisionState.ALLOWED and not self.in_dry_run(cluster, decision.verdict)
        ]
        # Behind a rate limit, a permit would wait too long for its use.
        if cluster.rate_limited:
            allowed = []
        if self._backs_up:
            self._backups.save_ahead(cluster, allowed)
            allowed = [(decision, whole) for decision, whole in allowed if self._backups.has(decision.obj)]
        return self._take_permits_ahead([_deletion(cluster, decision) for decision, _ in allowed], charged=True)

    def expecting_to_post(
        self, cluster: Cluster, events: Sequence[tuple[Obj, Verdict]]
    ) -> AbstractContextManager[None]:
        """Speed up the `post_event` calls in a `with` block, by taking their permits together."""
        posts = [
            Write(cluster, event, POST_EVENT, verdict)
            for event, verdict in events
            if not self.in_dry_run(cluster, verdict)
        ]
        return self._take_permits_ahead(posts, charged=False)

    def delete(
        self,
        cluster: Cluster,
        resource: Resource,
        decision: Decision,
        stands_for: Decision | None = None,
        first: BeforeCall = None,
        whole: Obj | None = None,
    ) -> Obj:
        """Delete the decision's object if it is still as it was read, and return the server's reply.

        `stands_for` is the decision on a shoot that goes with the object. Both decisions must then allow the deletion,
        and the shoot is what counts against the budget. `whole` is all of the object, if the caller has read that. It
        saves reading the object again for its backup.
        """
        obj = decision.obj
        verdict = decision.verdict
        self.check(cluster, decision)
        assert not holds_releases(resource), "a Helm release goes by its `uninstaller`"
        if stands_for:
            self.check(self._snapshot.cluster(self._job.cluster), stands_for)
            good_until = min(decision.good_until, stands_for.good_until)
            savings = _held_by_another(stands_for)
            decision = replace(decision, good_until=good_until, savings=savings, approver=stands_for.approver)

        if self._backs_up:
            try:
                self._backups.save(cluster, resource, decision, whole)
            except NotSaved as obstacle:
                raise self._held_for_its_backup(cluster, decision, obstacle) from None

        charged = stands_for or decision
        charge = self._charge(charged.obj, charged.owner, verdict.rule_names, deletes=True)
        call = partial(writes.delete, cluster, resource, obj, force=verdict.force)
        return self._write(_deletion(cluster, decision), call, charge, first=first)

    def uninstaller(self, cluster: Cluster, decision: Decision) -> Uninstaller:
        """Return what makes the writes to uninstall the decision's Helm releases, if the decision allows that."""
        self.check(cluster, decision)
        charge = self._charge(decision.obj, decision.owner, decision.verdict.rule_names, deletes=True)
        hold = partial(self._held_for_its_backup, cluster, decision)
        return Uninstaller(cluster, decision, self._backups, self._write, charge, hold)

    def prepare(
        self,
        cluster: Cluster,
        resource: Resource,
        decision: Decision,
        changes: Obj,
        verb: str,
        first: BeforeCall = None,
    ) -> Obj:
        """Patch the decision's object on the way to its deletion, as when a shoot is warned or hibernated.

        This reserves the deletion's place in the budget already, so that a faulty rule cannot hibernate a whole fleet.
        """
        self.check(cluster, decision)
        obj = decision.obj
        if verb == "warn":
            self._ledger.objects.edit([decision.uid], transitions.about_to_be_warned)
        write = Write(cluster, obj, verb, decision.verdict, decision)
        charge = self._charge(obj, decision.owner, decision.verdict.rule_names, deletes=False)
        return self._write(write, partial(writes.patch, cluster, resource, obj, changes), charge, first=first)

    def delete_through(
        self, cluster: Cluster, decision: Decision, verb: str, call: Callable[[], T], first: BeforeCall
    ) -> T:
        """Let `call` ask another service to delete the object, under the same checks and budget as a deletion."""
        self.check(cluster, decision)
        charge = self._charge(decision.obj, decision.owner, decision.verdict.rule_names, deletes=True)
        write = Write(cluster, decision.obj, verb, decision.verdict, decision)
        return self._write(write, call, charge, first=first)

    def undo(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, verdict: Verdict) -> Obj:
        """Take back a `prepare`, and free its place in the budget. Only a dry run stops that, and no pause does."""
        call = partial(writes.patch, cluster, resource, obj, changes)
        patched = self.call(cluster, obj, verb, verdict, call, pausable=False)
        # The rule that made the reservation is no longer known, so the place is freed in every rule's budget.
        owner = owner_if_known(self._policy, cluster, obj)
        self._ledger.limits.release(self._charge(obj, owner, self._policy.rule_names, deletes=False))
        return patched

    def warn(
        self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verdict: Verdict, notice: Notice
    ) -> Obj:
        """Mark an object with the time of its expiry, and have its owner told. That takes no place in the budget."""
        if notice.promised:
            self._ledger.objects.edit([obj["metadata"]["uid"]], transitions.about_to_be_warned)
        patched = self.call(cluster, obj, "warn", verdict, partial(writes.patch, cluster, resource, obj, changes))
        self.notices.ready.append(notice)
        return patched

    def record_wish(
        self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, verdict: Verdict
    ) -> Obj:
        """Write a person's postponement or rejection on the object. That deletes nothing, so no pause holds it."""
        call = partial(writes.patch, cluster, resource, obj, changes)
        return self.call(cluster, obj, verb, verdict, call, pausable=False)

    def patch(
        self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verdict: Verdict, subresource: str = ""
    ) -> Obj:
        self._require_covered(cluster, obj)
        call = partial(writes.patch, cluster, resource, obj, changes, subresource)
        return self.call(cluster, obj, "patch", verdict, call)

    def apply(
        self, cluster: Cluster, resource: Resource, manifest: Obj, verdict: Verdict, manager: str, force: bool = False
    ) -> Obj:
        """Make a server-side apply under the field manager `manager`. With `force`, take over conflicting fields."""
        self._require_covered(cluster, manifest)
        call = partial(writes.apply, cluster, resource, manifest, manager, force=force)
        return self.call(cluster, manifest, "apply", verdict, call)

    def create(self, cluster: Cluster, resource: Resource, manifest: Obj, verdict: Verdict) -> Obj:
        self._require_covered(cluster, manifest)
        call = partial(writes.create, cluster, resource, manifest)
        return self.call(cluster, manifest, "create", verdict, call)

    def post_event(self, cluster: Cluster, event: Obj, verdict: Verdict) -> None:
        """Create a Kubernetes Event about a write that has its own audit record, unless an earlier attempt has."""
        with suppress(Conflict):
            self.call(cluster, event, POST_EVENT, verdict, partial(writes.post_event, cluster, event))

    def patch_metadata(self, cluster: Cluster, resource: Resource, obj: Obj, metadata: Obj, verdict: Verdict) -> None:
        """Set fields of the metadata of the object with that UID, whatever else has changed, and without reading it."""
        self._require_covered(cluster, obj)
        self.call(cluster, obj, "patch", verdict, partial(writes.patch_metadata, cluster, resource, obj, metadata))

    def call(
        self, cluster: Cluster, obj: Obj, verb: str, verdict: Verdict, call: Callable[[], T], pausable: bool = True
    ) -> T:
        """Make any write about `obj` that deletes nothing, by calling `call`.

        The audit record has the `verb`, and the verdict's rule and reason. Unless the write is `pausable`, no pause
        holds it.
        """
        if self.in_dry_run(cluster, verdict):
            raise self._denial(cluster, obj, Outcome.DONE, f"dry run: would {verb}: {verdict.reason}")
        return self._write(Write(cluster, obj, verb, verdict), call, pausable=pausable)

    def was_deleted_by_an_earlier_attempt(self, uid: str | None) -> bool:
        """Tell whether an object that is gone was deleted by an earlier attempt, which crashed or lost its answer."""
        if not (uid and self._job.memory.interrupted):
            return False
        return self._ledger.limits.may_have_deleted(uid)

    def _require_covered(self, cluster: Cluster, obj: Obj) -> None:
        """Refuse a write outside the cluster's confinement. For a deletion, the decision has seen to that."""
        confinement = self._policy.confinement_of(cluster.name)
        if confinement and not confinement.covers(obj):
            raise Permanent(f"refused: {confinement}")

    def _held_for_its_backup(self, cluster: Cluster, decision: Decision, obstacle: NotSaved) -> WriteDenied:
        denial = self._denial(cluster, decision.obj, Outcome.HELD, obstacle.reason, decision.verdict)
        denial.holds_this_object_only = obstacle.holds_this_object_only
        return replace(denial, decision=decision, retry_in=obstacle.retry_in)

    def _take_permits_ahead(self, expected: list[Write], charged: bool) -> AbstractContextManager[None]:
        requests = []
        for write in expected:
            # Behind a rate limit, a permit would wait too long for its use.
            if write.cluster.rate_limited:
                continue
            record = self._audit_record(write)
            charge = None
            if charged and write.decision:
                charge = self._charge(write.obj, write.decision.owner, write.verdict.rule_names, deletes=True)
            requests.append((record, self._with_savings(charge, record)))
        return self._permits.ahead(requests)

    def _charge(self, obj: Obj, owner: str | None, rules: Iterable[str], deletes: bool) -> Charge:
        # A cluster with several names has one budget, under the first of them in the alphabet.
        cluster = min(self._decider.names_of(self._job.cluster))
        return charge_for(self._policy, cluster, obj, owner, rules, deletes)

    def _with_savings(self, charge: Charge | None, record: AuditRecord) -> Charge | None:
        """Have a deletion's permit set its savings aside, to be counted once the object is seen to be gone."""
        if not charge or not (record.freed or record.retained):
            return charge
        cluster = min(self._decider.names_of(self._job.cluster))
        return replace(charge, savings=to_be_counted(charge.uid, cluster, record.savings, self._policy.prices))

    def _audit_record(self, write: Write) -> AuditRecord:
        saved = self._backups.of(write.obj)
        savings = write.decision.savings if write.decision and write.verb.endswith(DELETION_VERBS) else None
        if savings and saved.stages:
            savings = savings.at_least(saved.stages.savings)
        return audit_record_of(self._policy, self._job, write, savings, saved.contents)

    def _require_up_to_date(self, write: Write) -> None:
        """Raise OutdatedDecision unless the write's evidence is still recent, and no one has objected since.

        If the evidence about one object keeps growing old before it can be used, block the object instead.
        """
        decision = write.decision
        if not decision:
            return
        if self._decider.records.objections() != decision.record.objections:
            raise OutdatedDecision("a rejection or postponement has come in since it was decided on")
        if time.monotonic() < decision.good_until:
            return
        self._times_outdated[decision.uid] += 1
        if self._times_outdated[decision.uid] < MAX_TIMES_OUTDATED:
            raise OutdatedDecision("its evidence has grown too old")
        too_slow = replace(decision, state=DecisionState.BLOCKED, verdict=as_blocked(decision.verdict, TOO_SLOW))
        denial = self._denial_by_the_decision(write.cluster, too_slow)
        # The other objects of the same rules are held too, since each would take as long to find that out.
        denial.holds_this_object_only = False
        raise denial

    def _write(
        self,
        write: Write,
        call: Callable[[], T],
        charge: Charge | None = None,
        pausable: bool = True,
        first: BeforeCall = None,
    ) -> T:
        """Take a permit, make the call, and put its result on record."""
        # The wait for the cluster's rate limit can be long, so an interruption is looked for on both sides of it.
        if pausable:
            self._deny_if_interrupted(write.cluster, write.obj)
        write.cluster.wait_for_turn()
        if pausable:
            self._deny_if_interrupted(write.cluster, write.obj)

        self._require_up_to_date(write)
        record = self._audit_record(write)
        permit = self._permits.take(record, self._with_savings(charge, record), pausable)
        if permit.admission.held:
            raise self._denial_by_the_ledger(write, permit.admission)

        try:
            if first:
                first()
            # Taking the permit and running `first` have taken time too.
            if write.decision and time.monotonic() > write.decision.good_until:
                raise OutdatedDecision("its evidence has grown too old")
            reply = redact_refusal(call, write.obj, write.cluster)
        except (Permanent, Conflict, Gone, LeaseLost) as refusal:
            # The write has certainly not happened, so its charge is refunded.
            if charge:
                # A deletion that was prepared keeps its place in the budget when the object has merely changed.
                keeps_its_place = isinstance(refusal, Conflict) and self._job.event.spec.undoable and charge.deletes
                self._ledger.limits.refund(charge, permit.admission, release=not keeps_its_place)
            cause = "its job is no longer this worker's" if isinstance(refusal, LeaseLost) else refusal
            self._permits.conclude(permit, f"refused: {cause}")
            raise
        except DeadheadError as error:
            # The write may have happened, so its charge stands.
            self._permits.conclude(permit, f"unknown: {error}")
            raise
        self._permits.conclude(permit, "accepted")
        return reply

    def _denial_by_the_ledger(self, write: Write, admission: Admission) -> WriteDenied:
        """Make the denial for a write that got no permit, and announce a breaker that the write has tripped."""
        denial = self._denial(write.cluster, write.obj, Outcome.HELD, admission.held, write.verdict)
        denial.decision = write.decision
        denial.holds_this_owner_only = admission.holds_one_owner
        denial.interrupted = admission.policies_differ
        denial.retry_in = PASSING_HOLD_RECHECK if admission.is_temporary else None
        if admission.tripped:
            self.notices.note_tripped_breaker(write.obj, denial.result)
            log.error("breaker tripped", reason=admission.held)
        return denial


def _deletion(cluster: Cluster, decision: Decision) -> Write:
    verb = "force-delete" if decision.verdict.force else "delete"
    return Write(cluster, decision.obj, verb, decision.verdict, decision)


def _held_by_another(decision: Decision) -> Savings | None:
    """Return a decision's savings for the record of another object, so that several such records count them once."""
    savings = decision.savings
    return replace(savings, holders=savings.by_holder(decision.uid)) if savings else None
