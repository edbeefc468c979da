"""Keeps the object records in step with what one step has seen and decided.

A step tells its recorder about each object as it goes: that the object was judged, that it stays and why, or that the
cluster refused its deletion. The recorder turns each of those into a transition from `ledger.objects.transitions`, and
writes a batch of them at a time. When the step ends, `close` reads from its results which objects went.

A deletion that happens unseen leaves a record behind. So a sweep also ends the records of the objects that it did not
meet, and a read by name ends those of earlier objects with that name. If such an object went by a request of Deadhead's
whose answer was lost, its record is the last trace of it, and the deletion is counted and announced from there.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from deadhead.base.times import DAY, HOUR, MINUTE, parse_time
from deadhead.kube.objects import Obj, cache_key, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.objects import Changed, Name, transitions
from deadhead.ledger.objects.cache import RecordCache, StoredClocks
from deadhead.ledger.objects.encoding import decode, record_id
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, Place, RecordedPlan, RecordGroup
from deadhead.ledger.objects.transitions import Edit, Sighting, Transition
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.store import TIGHT
from deadhead.operations.job_contents import addresses_of
from deadhead.safety.batch import Address
from deadhead.safety.marks import announced_time
from deadhead.safety.protection import REJECTED_RULE, is_a_protection
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.results import ObjectResult, Outcome, Result, Verdict, result_for, savings_in

SAFETY_NET = 15 * MINUTE
"""While a job has an object, the object is looked at after this many seconds, in case that job is lost."""
SHORTEST_COOL_OFF = 10
LONGEST_COOL_OFF = HOUR
"""A refused deletion is tried again after as long as it has been refused, within these two bounds."""
KEPT_RECHECK = HOUR
"""No watch shows when a cover or a dependent changes, so an object that one of them keeps is looked at this often."""
KEPT_BY_OTHERS = ("protect.cascade", "protect.covered")
"""These rules say that a dependent or a cover keeps the object."""
GONE_AFTER_A_LOST_ANSWER = "it is gone, after an earlier attempt to delete it whose answer was lost"

_ENDED = (Outcome.DELETED, Outcome.GONE, Outcome.REPLACED)
_LEAVING = {Outcome.DELETING: ObjectState.DELETING, Outcome.STUCK: ObjectState.STUCK}
_STATES = _LEAVING | {
    Outcome.WOULD_DELETE: ObjectState.SCHEDULED,
    Outcome.HELD: ObjectState.HELD,
    Outcome.BLOCKED: ObjectState.BLOCKED,
    Outcome.FAILED: ObjectState.REFUSED,
}


class Recorder:
    """Writes one step's findings to the object records. Its context makes it, and the engine closes it.

    The threads of a batch may share it.
    """

    def __init__(self, ledger: Ledger, job: Job, policy: str, writing: bool) -> None:
        """Start recording for a step. `policy` is its policy's digest. Without `writing`, nothing is recorded."""
        self._ledger = ledger
        self._job = job
        self._policy = policy
        self._writing = writing
        self._began = ledger.store.now()
        self._cache = RecordCache(ledger)
        self.clocks = StoredClocks(ledger, job.cluster, self._cache, self._change)
        self.refusals: set[str] = set()
        """The UIDs of the objects whose deletion was refused for good."""
        self.late_deletions: list[Result] = []
        """Deletions by earlier jobs, which ended before they could learn that their request had worked."""
        self._pending: dict[str, list[Transition]] = {}
        self._missing: set[str] = set()
        """The UIDs of the objects that this step has found gone, and has not reported as deleted."""
        self._written: dict[str, float] = {}
        """When this step has itself last changed each record, which does not make its later decisions stale."""
        self._found: dict[Address, str | None] = {}
        """The UID of the object that was read at each address, or None if there was no object."""
        self._not_met_yet: dict[RecordGroup, set[str]] = {}
        """For each group that is being swept, the ids of the records whose objects the sweep has not met so far."""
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
        not_met_yet = self._not_met_yet.get(place.group)
        if not_met_yet:
            not_met_yet.discard(record_id(place.uid))
        # A rejection is an answer to the question, and leaves it standing for whoever approves after all.
        if verdict and (verdict.delete or verdict.expiry or verdict.blocker or verdict.rule == REJECTED_RULE):
            return
        if self._writing and self._cache.get(place):
            self.rescued(obj)
            if verdict is None:
                self._sight(Sighting(place, self._began, terminating=terminating(obj)))

    def rescued(self, obj: Obj) -> None:
        """Void the object's approval, so that a later deletion is asked for anew."""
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
        """Record an object that was not deleted.

        `look` is when to judge it again, by Redis's time. `question` is what an approver is asked, if the object waits
        for one. `kept_by_job` says that this job waits with the object. `expected` is the object's time to go before
        any schedule has moved that, which is the time that its warning must have named.
        """
        if not self._writing:
            return

        is_kept_by_others = verdict.rule in KEPT_BY_OTHERS
        if is_kept_by_others:
            look = min(look or math.inf, self._began + KEPT_RECHECK)
        # A job can wait only for a time, or for a hold to end.
        job_waits = kept_by_job and bool(look or result.outcome is Outcome.HELD)

        state = ObjectState.AWAITING_APPROVAL if question else _state_of(result, verdict)
        plan = None
        if state:
            plan = self._plan(state, result, verdict.original.rule, dry_run, question)
            # Every listed object has a look, so that its record ends some time after the object has gone.
            look = look or self._began + (SAFETY_NET if job_waits else DAY)

        # No earlier warning counts if a new one is being given, or will be given once a protection has ended.
        is_overruled = verdict.original is not verdict and is_a_protection(verdict.rule)
        needs_a_new_warning = verdict.warn_now or is_overruled
        is_blocked_by_the_decision = bool(verdict.blocker and verdict.overruled)
        sighting = Sighting(
            place=self.place_of(obj),
            seen_at=self._began,
            plan=plan,
            look=look,
            owner=result.owner,
            job=self._job.id if job_waits else "",
            inspect=is_kept_by_others or is_blocked_by_the_decision,
            rejected=verdict.rule == REJECTED_RULE,
            terminating=terminating(obj),
            warning_must_name=0 if needs_a_new_warning else (expected or 0),
            announced=announced_time(obj),
            knows_the_savings=savings_in(result) is not None,
        )
        if plan or look or self._cache.get(sighting.place):
            self._sight(sighting)

    def refused(self, obj: Obj, result: Result, for_good: bool) -> None:
        """Record that the cluster has refused a deletion. Unless that is `for_good`, the job itself tries again."""
        place = self.place_of(obj)
        plan = self._plan(ObjectState.REFUSED, result, result.rule)
        if for_good:
            self.refusals.add(place.uid)
        wait = DAY if self._is_passive else self._cool_off(self._ledger.objects.get(place.uid))
        job_id = "" if for_good else self._job.id
        self._sight(Sighting(place, self._began, plan, look=self._began + wait, owner=result.owner, job=job_id))

    def job_failed(self, state: ObjectState, reason: str) -> None:
        """Record that the job has failed, on each of its objects that is due."""
        job = self._job
        event = job.event
        if not self._writing or event.spec.request:
            return
        self.flush()
        plan = RecordedPlan(state, reason, policy=self._policy)

        addresses = addresses_of(job)
        names = [(job.cluster, address.namespace, address.name) for address in addresses]
        kinds = {address.kind for address in addresses}
        records = [record for record in self._ledger.objects.named(names) if record.place.kind in kinds]

        # An object that was due at first sight has no record yet. It gets one if the job has got past judging it.
        uid = job.memory.uid or event.uid
        if not records and uid and event.spec.api_version and job.progress.step:
            name = event.name or ""
            place = Place(uid, job.cluster, event.action, event.spec.api_version, event.kind, event.namespace, name)
            look = self._began + SHORTEST_COOL_OFF
            self._sight(Sighting(place, self._began, plan, look, owner=job.memory.owner, job=job.id))

        for record in records:
            # A refusal by the cluster says more than a general failure does, so only another refusal replaces it.
            if record.state is ObjectState.REFUSED and state is not ObjectState.REFUSED:
                continue
            look = self._began + self._cool_off(record)
            self._edit_if_ours(record.place.uid, _failure(plan, job.id, look))

    def found(self, address: Address, obj: Obj | None) -> None:
        """Note which object has an address now, if any. The record of any other object at that address goes."""
        with self._lock:
            self._found[address] = cache_key(obj) if obj else None

    def not_covered(self, addresses: Iterable[Address]) -> None:
        """End the plans for objects of a kind that the policy no longer covers."""
        for record, _ in self._records_at(list(addresses)):
            self._edit_if_ours(record.place.uid, transitions.released)

    @contextmanager
    def sweeping(self, scope: Scope, namespace: str | None) -> Iterator[None]:
        """End the records of those of the scope's objects that the `with` block does not judge.

        The block must list and judge all of the scope's objects, or all of those in `namespace`. If the block raises an
        error, no record is ended.
        """
        resource = scope.resource
        if not self._writing or (namespace and not resource.namespaced):
            yield
            return

        group = RecordGroup(self._job.cluster, scope.action, resource.group, resource.kind)
        if namespace:
            places = self._places_in(group, namespace)
            self._not_met_yet[group] = set(places)
            yield
            missing = (places[key] for key in self._not_met_yet.pop(group))
        else:
            # A whole group can be large, so only the records of the objects that are missing are decoded.
            stored = self._cache.whole(group)
            self._not_met_yet[group] = set(stored)
            yield
            missing = (decode(stored[key]).place for key in self._not_met_yet.pop(group))

        for place in missing:
            # An object that the list would have shown is gone. One outside the scope may well be there.
            would_be_listed = not resource.namespaced or scope.includes({"metadata": {"namespace": place.namespace}})
            if would_be_listed:
                self._missing.add(place.uid)
            self._edit_if_ours(place.uid, transitions.gone if would_be_listed else transitions.released)

    def objects_to_wait_with(self, uids: Iterable[str]) -> set[str]:
        """Return those of the held objects that this job must wait with, because no other job does that already."""
        self.flush()
        uids = set(uids)
        # A job whose sender follows it, or that carries a request, owes an answer about each of its objects.
        if self._job.reports or self._is_passive:
            return uids
        records = self._ledger.objects.get_all(uids).values()
        return uids - {record.place.uid for record in records if self._is_with_another_job(record)}

    def close(self, results: Iterable[Result], dry_run: bool) -> None:
        """Record what the step's results say has gone or is leaving, and write all that is still queued."""
        for result in results:
            if result.uid and result.outcome in _ENDED:
                if result.outcome is not Outcome.DELETED:
                    self._missing.add(result.uid)
                self._change(result.uid, transitions.gone)
            elif result.outcome in _LEAVING and (place := self._place_in(result)):
                plan = self._plan(_LEAVING[result.outcome], result, result.rule, dry_run)
                look = self._began + SAFETY_NET
                self._sight(Sighting(place, self._began, plan, look, owner=result.owner, job=self._job.id))
        if self._writing:
            self._end_records_of_earlier_namesakes()
        self.flush()

    def flush(self) -> None:
        """Write the queued transitions."""
        with self._lock:
            pending = self._pending
            self._pending = {}
            changed = self._ledger.objects.change({uid: _in_order(queued) for uid, queued in pending.items()})
            for uid, (before, after) in changed.items():
                if after and (before is None or after.updated != before.updated):
                    self._written[uid] = after.updated
            has_new_records = any(after and not before for before, after in changed.values())
            if has_new_records and self._job.origin.identity:
                self._ledger.objects.note_identity(self._job.cluster, self._job.origin.identity)
        self._wake_jobs_that_lost_their_objects(changed.values())
        for uid, (before, after) in changed.items():
            if before and not after and uid in self._missing:
                self._note_if_deleted_earlier(before)

    def _note_if_deleted_earlier(self, record: ObjectRecord) -> None:
        """Add a late deletion for an object that has gone while it was due, if Deadhead has asked for that."""
        place = record.place
        plan = record.plan
        # Another job that has the object will report the deletion itself, and knows more about it.
        if not plan or plan.state.is_ahead or self._is_with_another_job(record):
            return
        if self._ledger.limits.may_have_deleted(place.uid):
            metadata = {"uid": place.uid, "namespace": place.namespace, "name": place.name}
            outline = {"apiVersion": place.api_version, "kind": place.kind, "metadata": metadata}
            verdict = Verdict(delete=True, rule=plan.rule or "", reason=GONE_AFTER_A_LOST_ANSWER, owner=record.owner)
            self.late_deletions.append(
                result_for(place.action, place.cluster, outline, Outcome.DELETED, verdict.reason, why=verdict)
            )

    def _wake_jobs_that_lost_their_objects(self, changes: Iterable[Changed]) -> None:
        """Wake each held job from which this job has taken over an object, so that it finds that out and lets go."""
        former_job_ids = set()
        for before, after in changes:
            if before and after and after.job == self._job.id and before.job not in ("", after.job):
                former_job_ids.add(before.job)
        for job_id in former_job_ids:
            job = self._other_job(job_id)
            if job and not job.reports:
                self._ledger.controls.wake_one(job.id, [State.HELD])

    def _end_records_of_earlier_namesakes(self) -> None:
        """End each record whose address the step has found empty or taken by another object."""
        for record, address in self._records_at(list(self._found)):
            # A record that is newer than this step may be about an object that was created after the step's read.
            if record.place.uid != self._found[address] and record.updated <= self._began:
                # A job may go on with its own object after that has vanished. Its result then says what became of it.
                if record.place.uid != (self._job.event.uid or self._job.memory.uid):
                    self._missing.add(record.place.uid)
                self._change(record.place.uid, transitions.gone)

    def _places_in(self, group: RecordGroup, namespace: str) -> dict[str, Place]:
        """Return the places of a group's listed records in one namespace, by the ids of those records."""
        found = self._ledger.objects.listed(
            {"namespace": [namespace], "cluster": [group.cluster], "kind": [group.kind]}
        )
        return {
            record_id(record.place.uid): record.place
            for record in found
            if record.place.group == group and record.place.namespace == namespace
        }

    @property
    def _is_passive(self) -> bool:
        """Whether no look may act on what this job records, as the policy alone would not have done this work."""
        return self._job.event.spec.request or self._job.event.dry_run

    def _plan(
        self,
        state: ObjectState,
        result: Result,
        rule: str | None,
        dry_run: bool = False,
        question: str | None = None,
    ) -> RecordedPlan:
        due = parse_time(result.due)
        if state is not ObjectState.SCHEDULED and (due or 0) <= self._began:
            # Its time has passed, and no one can tell when it will go.
            due = None
        savings = savings_in(result)
        return RecordedPlan(
            state=state,
            reason=result.reason,
            rule=rule or None,
            due=int(due) if due else None,
            dry_run=dry_run,
            dependents=result.dependents,
            freed=savings.freed if savings else {},
            retained=savings.retained if savings else {},
            holders=savings.holders if savings else {},
            cause=result.cause,
            remedy=result.remedy,
            question=question,
            policy=self._policy,
        )

    def _cool_off(self, record: ObjectRecord | None) -> float:
        """Return the seconds until a failed deletion is tried again: as long as it has been failing, within bounds."""
        failing_for = 0.0
        if record and record.state in (ObjectState.REFUSED, ObjectState.BLOCKED):
            failing_for = self._began - record.since
        return min(max(failing_for, SHORTEST_COOL_OFF), LONGEST_COOL_OFF)

    def _place_in(self, result: Result) -> Place | None:
        api_version = result.api_version if isinstance(result, ObjectResult) else self._job.event.spec.api_version
        if not (result.uid and result.name and api_version):
            return None
        return Place(result.uid, result.cluster, result.action, api_version, result.kind, result.namespace, result.name)

    def _records_at(self, addresses: list[Address]) -> Iterator[tuple[ObjectRecord, Address]]:
        """Yield each record whose object has one of the addresses, with that address."""
        by_name: dict[Name, list[Address]] = {}
        for address in addresses:
            by_name.setdefault((self._job.cluster, address.namespace, address.name), []).append(address)
        for record in self._ledger.objects.named(by_name):
            place = record.place
            for address in by_name[place.cluster, place.namespace, place.name]:
                if (address.group, address.kind) == (place.group.api_group, place.kind):
                    yield record, address

    def _is_with_another_job(self, record: ObjectRecord) -> bool:
        """Tell whether the record names another job that will still run."""
        if record.job in ("", self._job.id):
            return False
        other = self._other_job(record.job)
        return bool(other and not other.state.ended and other.state is not State.PARKED)

    def _waits_to_go_early(self, record: ObjectRecord) -> bool:
        """Tell whether another job waits with the object because its sender wants it gone before its time."""
        if not self._is_with_another_job(record):
            return False
        other = self._other_job(record.job)
        is_due = record.plan and not record.plan.state.is_ahead
        return bool(is_due and other and other.event.params.get("now"))

    def _sight(self, sighting: Sighting) -> None:
        """Queue a sighting. Whatever depends on the record is settled when the transition runs."""
        uid = sighting.place.uid
        plan = sighting.plan

        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            # A dry run must not fill up Redis.
            if not record and plan and plan.dry_run and self._ledger.store.server().fullness >= TIGHT:
                return None
            # The rules alone would say "not yet", which must not hide a deletion that a sender has asked for.
            if record and plan and plan.state.is_ahead and self._waits_to_go_early(record):
                return record

            # The record goes on naming another job, unless this one is followed by its sender or has deleted the
            # object.
            job_id = sighting.job
            takes_over = job_id and (self._job.reports or (plan and plan.state.is_leaving))
            if record and not takes_over and self._is_with_another_job(record):
                job_id = record.job

            seen_at = self._written.get(uid, sighting.seen_at)
            completed = replace(sighting, job=job_id, seen_at=seen_at, passive=self._is_passive)
            return transitions.sighted(record, completed, now)

        self._change(uid, transition)

    def _edit_if_ours(self, uid: str, edit: Edit) -> None:
        """Edit a record, unless another action or another name of the cluster looks after its object."""
        cluster = self._job.cluster
        action = self._job.event.action

        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            if record is None:
                return None
            place = record.place
            is_ours = not place.action or (place.cluster == cluster and place.action == action)
            return edit(record, now) if is_ours else record

        self._change(uid, transition)

    def _change(self, uid: str, transition: Transition) -> None:
        """Queue a transition, and write the queue first if it holds a whole batch."""
        if not self._writing:
            return
        with self._lock:
            if uid not in self._pending and len(self._pending) >= BATCH_SIZE:
                self.flush()
            self._pending.setdefault(uid, []).append(transition)


def _state_of(result: Result, verdict: Verdict) -> ObjectState | None:
    """Return the state to list an object in, or None if it has no time to go and is not to be listed."""
    if result.outcome is not Outcome.KEPT:
        return _STATES.get(result.outcome)
    if verdict.rule == REJECTED_RULE:
        return ObjectState.REJECTED
    if result.due:
        return ObjectState.SCHEDULED
    return ObjectState.BLOCKED if verdict.rule in KEPT_BY_OTHERS else None


def _failure(plan: RecordedPlan, job: str, look: float) -> Edit:
    return lambda record, now: transitions.failed(record, plan, job, look, now)


def _in_order(queued: list[Transition]) -> Transition:
    """Join several transitions into one."""

    def apply_all(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
        for transition in queued:
            record = transition(record, now)
        return record

    return apply_all
