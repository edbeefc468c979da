"""Keeps the object records in step with what one step has seen and decided.

A step tells its recorder about each object as it goes, and the recorder writes a batch of records at a time.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from deadhead.base.times import DAY, HOUR, MINUTE, parse_time
from deadhead.kube.objects import Obj, cache_key, terminating
from deadhead.kube.sizes import freed_by
from deadhead.ledger import Ledger
from deadhead.ledger.objects import Name, transitions
from deadhead.ledger.objects.cache import RecordCache, StoredClocks
from deadhead.ledger.objects.encoding import decode, record_id
from deadhead.ledger.objects.record import Group, ObjectRecord, ObjectState, Place, Plan
from deadhead.ledger.objects.transitions import Edit, Sighting, Transition
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.store import TIGHT
from deadhead.operations.job_contents import addresses_of
from deadhead.safety.batch import Address
from deadhead.safety.marks import announced_time
from deadhead.safety.protection import REJECTED_RULE
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.results import ObjectResult, Outcome, Result, Verdict

SAFETY_NET = 15 * MINUTE
"""While a job has an object, its look only makes sure that the job is still there."""
SHORTEST_COOL_OFF, LONGEST_COOL_OFF = 10, HOUR
"""A refused deletion is tried again after as long as it has been refused, within these bounds."""
KEPT_RECHECK = HOUR
"""No watch shows when what covers an object, or goes with it, changes."""
KEPT_BY_OTHERS = "protect.cascade", "protect.covered"

_ENDED = Outcome.DELETED, Outcome.GONE, Outcome.REPLACED
_LEAVING = {Outcome.DELETING: ObjectState.DELETING, Outcome.STUCK: ObjectState.STUCK}
_STATES = _LEAVING | {
    Outcome.WOULD_DELETE: ObjectState.SCHEDULED,
    Outcome.HELD: ObjectState.HELD,
    Outcome.BLOCKED: ObjectState.BLOCKED,
    Outcome.FAILED: ObjectState.REFUSED,
}


class Recorder:
    """One step's way to the object records. Its context makes it, and the engine closes it. Threads may share it."""

    def __init__(self, ledger: Ledger, job: Job, policy: str, writing: bool) -> None:
        """Without `writing`, nothing is recorded. `policy` is the digest of the step's policy."""
        self._ledger = ledger
        self._job = job
        self._policy = policy
        self._writing = writing
        self._began = ledger.store.now()
        self._cache = RecordCache(ledger)
        self.clocks = StoredClocks(ledger, job.cluster, self._cache, self._change)
        self.refusals: set[str] = set()
        """The UIDs of the objects whose deletion was refused for good."""
        self._pending: dict[str, list[Transition]] = {}
        self._written: dict[str, float] = {}
        """When this step has itself last changed each record, which does not make its later decisions stale."""
        self._found: dict[Address, str | None] = {}
        self._sweeps: dict[Group, set[str]] = {}
        self._other_job = cache(ledger.jobs.get)
        self._lock = threading.RLock()

    def place_of(self, obj: Obj) -> Place:
        return Place.of(obj, self._job.cluster, self._job.event.action)

    def get(self, obj: Obj) -> ObjectRecord | None:
        """Return the object's record as it was when this step first asked."""
        return self._cache.get(self.place_of(obj))

    def judged(self, obj: Obj, verdict: Verdict | None) -> None:
        """End the plans for an object that no rule is about, and void the approval of one that is protected."""
        place = self.place_of(obj)
        if unseen := self._sweeps.get(place.group):
            unseen.discard(record_id(place.uid))
        # A rejection is an answer to the question, and leaves it standing for whoever approves after all.
        if verdict and (verdict.delete or verdict.expiry or verdict.blocker or verdict.rule == REJECTED_RULE):
            return
        if self._writing and self._cache.get(place):
            self.rescued(obj)
            if verdict is None:
                self._sight(Sighting(place, self._began, terminating=terminating(obj)))

    def rescued(self, obj: Obj) -> None:
        self._edit_if_ours(cache_key(obj), transitions.rescued)

    def stays(
        self,
        obj: Obj,
        result: Result,
        verdict: Verdict,
        look: float | None,
        *,
        dry_run: bool = False,
        question: str | None = None,
        kept_by_job: bool = False,
        expected: float | None = None,
    ) -> None:
        """Record an object that was not deleted. `look` is when to judge it again, by Redis's clock.

        `question` is what an approver is asked. `expected` is its time before any schedule has moved that.
        """
        if not self._writing:
            return
        state = ObjectState.AWAITING_APPROVAL if question else _state_of(result, verdict)
        inspect = verdict.rule in KEPT_BY_OTHERS or bool(verdict.blocker and verdict.proposed)
        if verdict.rule in KEPT_BY_OTHERS:
            look = min(look or math.inf, self._began + KEPT_RECHECK)
        kept_by_job = kept_by_job and bool(look or result.outcome is Outcome.HELD)
        plan = self._plan(state, result, verdict.origin.rule, dry_run, freed_by(obj), question) if state else None
        if plan and not look:
            look = self._began + (SAFETY_NET if kept_by_job else DAY)
        is_final = verdict.origin is verdict or not verdict.rule.startswith("protect.")
        sighting = Sighting(
            self.place_of(obj),
            self._began,
            plan,
            look,
            result.owner,
            self._job.id if kept_by_job else "",
            inspect=inspect,
            rejected=verdict.rule == REJECTED_RULE,
            terminating=terminating(obj),
            told_until=(expected or 0) if is_final and not verdict.warn else 0,
            announced=announced_time(obj),
        )
        if plan or look or self._cache.get(sighting.place):
            self._sight(sighting)

    def refused(self, obj: Obj, result: Result, for_good: bool) -> None:
        """Record that the cluster has refused a deletion. Unless that is `for_good`, the job itself tries again."""
        place, plan = self.place_of(obj), self._plan(ObjectState.REFUSED, result, result.rule)
        if for_good:
            self.refusals.add(place.uid)
        look = self._began + (DAY if self._is_passive else self._cool_off(self._ledger.objects.get(place.uid)))
        self._sight(Sighting(place, self._began, plan, look, result.owner, "" if for_good else self._job.id))

    def has_failed(self, state: ObjectState, reason: str) -> None:
        """Record on each object of this job that is due that the job cannot get on with it."""
        job, plan = self._job, Plan(state, reason, policy=self._policy)
        if not self._writing or job.event.spec.request:
            return
        self.flush()
        addresses = addresses_of(job)
        names = [(job.cluster, address.namespace, address.name) for address in addresses]
        kinds = {address.kind for address in addresses}
        records = [record for record in self._ledger.objects.named(names) if record.place.kind in kinds]
        event, uid = job.event, job.memory.uid or job.event.uid
        if not records and uid and event.spec.api_version and job.progress.step:
            place = Place(
                uid, job.cluster, event.action, event.spec.api_version, event.kind, event.namespace, event.name or ""
            )
            self._sight(Sighting(place, self._began, plan, self._began + SHORTEST_COOL_OFF, job.memory.owner, job.id))
        for record in records:
            if record.state is not ObjectState.REFUSED or state is ObjectState.REFUSED:
                look = self._began + self._cool_off(record)
                self._edit_if_ours(record.place.uid, _failure(plan, job.id, look))

    def found(self, address: Address, obj: Obj | None) -> None:
        """Note what has a name now. The record of any other object of that name goes."""
        with self._lock:
            self._found[address] = cache_key(obj) if obj else None

    def not_covered(self, addresses: Iterable[Address]) -> None:
        """End the plans for objects of a kind that the policy no longer covers."""
        for record, _ in self._records_at(list(addresses)):
            self._edit_if_ours(record.place.uid, transitions.released)

    @contextmanager
    def sweeping(self, scope: Scope, namespace: str | None) -> Iterator[None]:
        """End the records of the scope's objects that the block has not judged. It must list all of them."""
        resource = scope.resource
        group = Group(self._job.cluster, scope.action, resource.group, resource.kind)
        if not self._writing or (namespace and not resource.namespaced):
            yield
            return
        if namespace:
            listed = self._ledger.objects.listed(
                {"namespace": [namespace], "cluster": [group.cluster], "kind": [group.kind]}
            )
            places = [
                record.place for record in listed if (record.place.group, record.place.namespace) == (group, namespace)
            ]
            known = {record_id(place.uid): place for place in places}
            place_with_id: Callable[[str], Place] = known.__getitem__
            self._sweeps[group] = set(known)
        else:
            stored = self._cache.whole(group)
            place_with_id = lambda name: decode(stored[name]).place  # noqa: E731
            self._sweeps[group] = set(stored)
        yield
        for place in map(place_with_id, self._sweeps.pop(group)):
            was_listed = not resource.namespaced or scope.holds({"metadata": {"namespace": place.namespace}})
            self._edit_if_ours(place.uid, transitions.gone if was_listed else transitions.released)

    def kept_here(self, uids: Iterable[str]) -> set[str]:
        """Return those of the objects that this job must wait with. Another job may do that already."""
        self.flush()
        uids = set(uids)
        if self._job.reports or self._is_passive:
            return uids
        records = self._ledger.objects.get_all(uids).values()
        return uids - {record.place.uid for record in records if self._is_with_another_job(record)}

    def close(self, results: Iterable[Result], dry_run: bool) -> None:
        """Record what the step's results say has gone or is leaving, and write all that is left."""
        for result in results:
            if result.uid and result.outcome in _ENDED:
                self._change(result.uid, transitions.gone)
            elif result.outcome in _LEAVING and (place := self._place_in(result)):
                plan = self._plan(_LEAVING[result.outcome], result, result.rule, dry_run)
                self._sight(Sighting(place, self._began, plan, self._began + SAFETY_NET, result.owner, self._job.id))
        for record, address in self._records_at(list(self._found) if self._writing else []):
            if record.place.uid != self._found[address] and record.updated <= self._began:
                self._change(record.place.uid, transitions.gone)
        self.flush()

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, {}
            changed = self._ledger.objects.change({uid: _in_order(steps) for uid, steps in pending.items()})
            taken_from: set[str] = set()
            for uid, (before, after) in changed.items():
                if after and after.updated != (before and before.updated):
                    self._written[uid] = after.updated
                if before and after and after.job == self._job.id and before.job not in ("", after.job):
                    taken_from.add(before.job)
            if self._job.origin.identity and any(after and not before for before, after in changed.values()):
                self._ledger.objects.note_identity(self._job.cluster, self._job.origin.identity)
        for job in filter(None, map(self._other_job, taken_from)):
            if not job.reports:  # It then finds that this job has its object, and lets go of it.
                self._ledger.controls.wake_one(job.id, [State.HELD])

    @property
    def _is_passive(self) -> bool:
        return self._job.event.spec.request or self._job.event.dry_run

    def _plan(
        self,
        state: ObjectState,
        result: Result,
        rule: str | None,
        dry_run: bool = False,
        freed: Mapping[str, int] | None = None,
        question: str | None = None,
    ) -> Plan:
        due = parse_time(result.due)
        if state is not ObjectState.SCHEDULED and (due or 0) <= self._began:
            due = None  # It was due, and no one can tell when it will go.
        return Plan(
            state,
            result.reason,
            rule or None,
            int(due) if due else None,
            dry_run,
            result.dependents,
            dict(freed or {}),
            result.cause,
            result.remedy,
            question,
            self._policy,
        )

    def _cool_off(self, record: ObjectRecord | None) -> float:
        is_failing = record and record.state in (ObjectState.REFUSED, ObjectState.BLOCKED)
        failing_for = self._began - record.since if record and is_failing else 0
        return min(max(failing_for, SHORTEST_COOL_OFF), LONGEST_COOL_OFF)

    def _place_in(self, result: Result) -> Place | None:
        api_version = result.api_version if isinstance(result, ObjectResult) else self._job.event.spec.api_version
        if not (result.uid and result.name and api_version):
            return None
        return Place(result.uid, result.cluster, result.action, api_version, result.kind, result.namespace, result.name)

    def _records_at(self, addresses: list[Address]) -> Iterator[tuple[ObjectRecord, Address]]:
        by_name: dict[Name, list[Address]] = {}
        for address in addresses:
            by_name.setdefault((self._job.cluster, address.namespace, address.name), []).append(address)
        for record in self._ledger.objects.named(by_name):
            place = record.place
            for address in by_name[place.cluster, place.namespace, place.name]:
                if (address.group, address.kind) == (place.group.api_group, place.kind):
                    yield record, address

    def _is_with_another_job(self, record: ObjectRecord) -> bool:
        other = self._other_job(record.job) if record.job not in ("", self._job.id) else None
        return bool(other and not other.state.ended and other.state is not State.PARKED)

    def _waits_to_go_early(self, record: ObjectRecord) -> bool:
        """Tell whether another job waits with the object because its sender wants it gone before its time."""
        other = self._other_job(record.job) if self._is_with_another_job(record) else None
        return bool(other and other.event.params.get("now") and record.plan and not record.plan.state.is_ahead)

    def _sight(self, sighting: Sighting) -> None:
        uid, is_dry = sighting.place.uid, bool(sighting.plan and sighting.plan.dry_run)

        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            if not record and is_dry and self._ledger.store.server().fullness >= TIGHT:
                return None
            if record and self._waits_to_go_early(record) and sighting.plan and sighting.plan.state.is_ahead:
                return record
            takes_over = sighting.job and (self._job.reports or (sighting.plan and sighting.plan.state.is_leaving))
            job = record.job if record and not takes_over and self._is_with_another_job(record) else sighting.job
            seen_at = self._written.get(uid, sighting.seen_at)
            return transitions.sighted(
                record, replace(sighting, job=job, seen_at=seen_at, passive=self._is_passive), now
            )

        self._change(uid, transition)

    def _edit_if_ours(self, uid: str, edit: Edit) -> None:
        ours = self._job.cluster, self._job.event.action

        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            is_ours = record and (not record.place.action or (record.place.cluster, record.place.action) == ours)
            return edit(record, now) if record and is_ours else record

        self._change(uid, transition)

    def _change(self, uid: str, transition: Transition) -> None:
        if not self._writing:
            return
        with self._lock:
            if uid not in self._pending and len(self._pending) >= BATCH_SIZE:
                self.flush()
            self._pending.setdefault(uid, []).append(transition)


def _state_of(result: Result, verdict: Verdict) -> ObjectState | None:
    if result.outcome is not Outcome.KEPT:
        return _STATES.get(result.outcome)
    if verdict.rule == REJECTED_RULE:
        return ObjectState.REJECTED
    if result.due:
        return ObjectState.SCHEDULED
    return ObjectState.BLOCKED if verdict.rule in KEPT_BY_OTHERS else None


def _failure(plan: Plan, job: str, look: float) -> Edit:
    return lambda record, now: transitions.failed(record, plan, job, look, now)


def _in_order(steps: list[Transition]) -> Transition:
    def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
        for step in steps:
            record = step(record, now)
        return record

    return transition
