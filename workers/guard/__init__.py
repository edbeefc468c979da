"""Makes every write: protection, mode, approval, pause, budget, the audit record, and only then the call."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

from deadhead.base.errors import Conflict, DeadheadError, Gone, Permanent
from deadhead.base.logs import log
from deadhead.base.text import shorten
from deadhead.base.times import DAY, MINUTE
from deadhead.fleet import backups
from deadhead.fleet.dependents import Cascade, Dependents
from deadhead.fleet.foresight import Foresight, approval_command, foresee
from deadhead.fleet.protection import budget_of
from deadhead.fleet.redaction import discreetly
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.limits import Charge
from deadhead.ledger.queue.job import WEBHOOK_STEP, Job
from deadhead.schema.results import Notice, Outcome, Result, Topic, Verdict, result_for
from workers.guard.permits import Permits

REPLICA_RECHECK, BACKUP_RECHECK = 5, 10 * MINUTE

T = TypeVar("T")

First = Callable[[], object] | None
"""Runs once the write is admitted and on record, just before its call. If it fails, so does the write."""


class WriteDenied(DeadheadError):
    """The guard did not make the write. `result` says why."""

    def __init__(self, result: Result, due: float | None = None, foreseen: bool = False) -> None:
        """`foreseen` in a dry run, where even `held` is only what would happen."""
        super().__init__(result.reason)
        self.result, self.due, self.foreseen = result, due, foreseen


@dataclass(frozen=True)
class Write:
    """What the audit record is about."""

    cluster: Cluster
    obj: Obj
    verb: str
    why: Verdict


class Guard:
    """Makes one job's writes. Each method either makes its call, or raises WriteDenied, or fails."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, job: Job, interruption: Callable[[], str]) -> None:
        """`interruption` says why this process must make no more writes for now."""
        self._snapshot, self._policy = snapshot, snapshot.policy
        self._ledger, self._job, self._interruption = ledger, job, interruption
        self.interrupted = False
        """A write was denied for this worker's sake or its policy's. The job should simply be run again."""
        self.ask_again_in: float | None = None
        """Set by a hold that will end without a person."""
        self.cascades: dict[str, Cascade] = {}
        """What goes with each object that has passed `check`, by UID."""
        self._dependents: dict[str, Dependents] = {}
        self._modes: dict[tuple[str, str], str] = {}
        self._dry_runs: list[Record] = []
        self.notices: list[Notice] = []
        """The warnings given and the breakers tripped, which no result shows."""
        self._permits = Permits(ledger, job)
        self._backs_up = job.event.spec.backs_up

    @cached_property
    def dry_run(self) -> bool:
        """On the job's own cluster."""
        if self._job.start == WEBHOOK_STEP:  # It tells of what was done, or of the whole fleet.
            return self._job.event.dry_run or not self._policy.enforcing
        return self._job.event.dry_run or bool(self._why_dry_run(self._job.cluster))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._permits.flush()
        with suppress(DeadheadError):  # The next sweep finds them again.
            self._ledger.dry_runs.note(self._dry_runs, self._policy.retention.audit)

    def expecting(self, cluster: Cluster, deletions: Sequence[tuple[Obj, Verdict]]) -> AbstractContextManager[None]:
        """Lets `delete` be quicker for these, by asking pause and budget about them together."""
        # Past a rate limit a permit would wait too long for its use, and past a closed schedule it would get none.
        closed = self._policy.closed(cluster.name, self._job.event.spec.section, "", self._ledger.store.now())
        if self.dry_run or self._backs_up or cluster.rate_limited or closed:
            deletions = []
        writes = (Write(cluster, obj, _deletion(why), why) for obj, why in deletions)
        return self._permits.ahead(
            [(self._record(each), self._charge(each.obj, each.why, deletes=True)) for each in writes]
        )

    def delete(
        self,
        cluster: Cluster,
        resource: Resource,
        obj: Obj,
        why: Verdict,
        charged_as: Obj | None = None,
        first: First = None,
    ) -> Obj:
        """Deletes `obj` if it is still as it was read. `charged_as` is another object that goes with it."""
        write = Write(cluster, obj, _deletion(why), why)
        self.check(cluster, obj, replace(why, approval=False) if charged_as else why)
        if charged_as:
            self.check(cluster, charged_as, why)
        if self._backs_up:
            self._back_up(cluster, resource, obj)
        charge = self._charge(charged_as or obj, why, deletes=True)
        return self._make(write, lambda: writes.delete(cluster, resource, obj, force=why.force), charge, first=first)

    def prepare(
        self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, verb: str, why: Verdict, first: First = None
    ) -> Obj:
        """A patch on the way to deleting `obj`. It meets every check that the deletion will."""
        self.check(cluster, obj, why, scheduled=verb != "warn")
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
        self._ledger.limits.refund(replace(charge, narrower=(*charge.narrower, *((name, 0) for name in rules))))
        return undone

    def warn(self, cluster: Cluster, resource: Resource, obj: Obj, changes: Obj, why: Verdict) -> Obj:
        """A patch that tells an owner of an expiry to come. It takes no place in the budget."""
        warned = self.call(cluster, obj, "warn", why, lambda: writes.patch(cluster, resource, obj, changes))
        self._notice(Write(cluster, obj, "warn", why), "warned", why.reason)
        return warned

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

    def check(self, cluster: Cluster, obj: Obj, why: Verdict, scheduled: bool = True) -> None:
        """Raises WriteDenied if `obj` is protected or waits for approval or a schedule, or if this is a dry run."""
        self._require_to_go_on(cluster, obj)
        result, why, cascade = self.foresee(cluster, obj, why)
        if (dry_run := self.in_dry_run(cluster, why)) or not why.delete:
            raise WriteDenied(result, None if why.delete else why.due, dry_run)
        assert not why.warn, "its warning has not stood yet"
        self.cascades[obj["metadata"]["uid"]] = cascade
        if why.approval and not self._ledger.blobs.approvals.get(obj["metadata"]["uid"]):
            raise self._denied(cluster, obj, Outcome.HELD, f"{why.reason}; waiting for `{approval_command(obj)}`", why)
        now, section = self._ledger.store.now(), self._job.event.spec.section
        for name in dict.fromkeys((cluster.name, self._job.cluster)) if scheduled else ():
            if closed := self._policy.closed(name, section, why.rule, now):
                self._ask_again(closed.opens - now if closed.opens else DAY)
                reason = f"{why.reason}; {closed.reason}"
                raise self._denied(cluster, obj, Outcome.HELD, reason, replace(why, deadline=closed.opens))

    def foresee(self, cluster: Cluster, obj: Obj, why: Verdict) -> Foresight:
        """What the policy's own dry run keeps from being deleted is put on record."""
        now = cluster.passed(self._ledger.store.now())
        found = foresee(self._policy, self._job.event.action, self.dependents(cluster), obj, why, now)
        if found.verdict.delete and not terminating(obj) and self._why_dry_run(cluster.name, why.rule):
            self.cascades[obj["metadata"]["uid"]] = found.cascade
            self._dry_runs.append(self._record(Write(cluster, obj, "would-delete", found.verdict)))
        return found

    def require_enforcing(self, cluster: Cluster, obj: Obj, why: Verdict) -> None:
        """For the stages before a deletion that will be made on another cluster."""
        if reason := self._why_dry_run(cluster.name):
            own = self._snapshot.cluster(self._job.cluster)
            raise self._denied(own, obj, Outcome.WOULD_DELETE, f"{why.reason}; {reason}", why)

    def in_dry_run(self, cluster: Cluster, why: Verdict) -> bool:
        if self.dry_run or self._job.start == WEBHOOK_STEP:
            return self.dry_run
        return bool(self._why_dry_run(cluster.name, why.rule))

    def _why_dry_run(self, cluster: str, rule: str = "") -> str:
        if (cluster, rule) not in self._modes:
            self._modes[cluster, rule] = self._snapshot.why_dry_run(cluster, self._job.event.spec.section, rule)
        return self._modes[cluster, rule]

    def _ask_again(self, seconds: float) -> None:
        self.ask_again_in = min(max(seconds, 0.01), self.ask_again_in or math.inf)

    def dependents(self, cluster: Cluster) -> Dependents:
        return self._dependents.setdefault(cluster.name, Dependents(cluster))

    def _require_to_go_on(self, cluster: Cluster, obj: Obj) -> None:
        if reason := self._interruption():
            self.interrupted = True
            raise self._denied(cluster, obj, Outcome.HELD, reason)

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
                self._notice(write, "breaker-tripped", admission.held)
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
                self._ledger.limits.refund(charge, release=not routine)
            self._permits.conclude(permit, f"refused: {refusal}")
            raise
        except DeadheadError as error:
            self._permits.conclude(permit, f"unknown: {error}")
            raise
        self._permits.conclude(permit, "accepted")
        return reply

    def _notice(self, write: Write, topic: Topic, reason: str) -> None:
        result = result_for(self._job.event.action, write.cluster.name, write.obj, Outcome.KEPT, reason)
        self.notices.append(Notice.about(result, topic))

    def _back_up(self, cluster: Cluster, resource: Resource, obj: Obj) -> None:
        if backups.is_secret(obj):
            return
        metadata = obj["metadata"]
        whole = cluster.get(resource, metadata.get("namespace"), metadata["name"])
        if whole is None:
            raise Gone(f"{describe(obj)} is gone")
        if any(whole["metadata"][field] != metadata[field] for field in ("uid", "resourceVersion")):
            raise Conflict(f"{describe(obj)} has changed")
        backup = {
            "cluster": cluster.name,
            "action": self._job.event.action,
            "managedFields": backups.field_owners(whole),
            "manifest": backups.restorable(whole),
        }
        stored, retention = self._ledger.blobs.backups, self._policy.retention
        if not stored.put_within(retention.backup_megabytes, metadata["uid"], backup, retention.backups):
            self.ask_again_in, limit = BACKUP_RECHECK, stored.limit(retention.backup_megabytes) / 2**20
            reason = f"backups take all their {limit:.0f} MiB: see retention.backupMegabytes, and Redis's maxmemory"
            raise self._denied(cluster, obj, Outcome.HELD, reason)

    def _charge(self, obj: Obj, why: Verdict, deletes: bool) -> Charge:
        budget, limits, rule = budget_of(obj), self._policy.budget, self._policy.rule_named(why.rule)
        own = {
            why.rule: rule and rule.limit(budget),
            f"{budget}/{self._job.cluster}": getattr(limits.per_cluster, budget),
        }
        narrower = tuple((breaker, limit) for breaker, limit in own.items() if limit is not None)
        return Charge(budget, obj["metadata"]["uid"], getattr(limits, budget), limits.per, deletes, narrower)

    def _record(self, write: Write) -> Record:
        metadata = write.obj["metadata"]
        cascade = (write.why.delete and self.cascades.get(metadata.get("uid"))) or Cascade()
        return Record(
            sender=self._job.sender,
            job=self._job.id,
            action=self._job.event.action,
            verb=write.verb,
            cluster=write.cluster.name,
            kind=write.obj["kind"],
            namespace=metadata.get("namespace"),
            name=metadata.get("name"),
            uid=metadata.get("uid"),
            rule=write.why.rule,
            evidence=shorten(f"{write.why.reason}{cascade}"),
            dependents=cascade.counts,
        )

    def _denied(
        self, cluster: Cluster, obj: Obj, outcome: Outcome, reason: str, why: Verdict | None = None
    ) -> WriteDenied:
        return WriteDenied(result_for(self._job.event.action, cluster.name, obj, outcome, reason, why=why))


def _deletion(why: Verdict) -> str:
    return "force-delete" if why.force else "delete"
