"""Starts jobs for the objects whose records are due for a look. One worker at a time does this.

A look is the next time at which an object is read and judged, and each record has one. A record that is handed to a
job names that job, and gets a later look as a safety net. The job's own decision then replaces both. So an object is
in at most one such job, and is not forgotten if that job is lost.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from deadhead.base.errors import NewerFormat, Transient
from deadhead.base.logs import log
from deadhead.base.patterns import matches
from deadhead.base.times import MINUTE
from deadhead.fleet.clocks import WARNINGS
from deadhead.ledger import Ledger, keys
from deadhead.ledger.locks import Lock
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import Group, ObjectRecord, ObjectState
from deadhead.ledger.objects.transitions import Transition
from deadhead.ledger.queue.job import WATCHER, Job, Kind, Memory, Origin, State, new_job
from deadhead.operations.approvals import rejection_event
from deadhead.operations.objects import entry_of
from deadhead.safety.batch import Address, Batch
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy import Policy
from workers.engine.chain import Chains
from workers.engine.recorder import SAFETY_NET

LOOKED_AT_AT_ONCE = 5 * BATCH_SIZE
"""After a change of policy, a larger group is first left to the watcher's sweep, which needs far fewer requests."""
SWEEP_TAKES = 10 * MINUTE
SHORTEST_RECHECK = 2
"""A record that is with a job is looked at again after as long as it has been unchanged, and at least this."""


class Looks:
    """Part of each regular worker's dispatcher."""

    def __init__(self, ledger: Ledger, chains: Chains) -> None:
        self._ledger = ledger
        self._objects = ledger.objects
        self._chains = chains
        self._lock = Lock(ledger.store.redis, keys.RECORD_KEEPER)
        self._reviewed = ""

    def start_due(self, policy: Policy) -> float:
        """Start jobs for some of the records that are due. Return the seconds until more may be."""
        now, next_look = self._ledger.store.now(), self._objects.next_look()
        if self._reviewed == policy.digest and (next_look is None or next_look > now):
            return (next_look or float("inf")) - now
        with self._lock.taken() as ours:
            if not ours:
                return 0.1
            self._review(policy)
            for group in self._objects.groups(due_by=now):
                with self._apart_from_other_groups(group):
                    self._start(policy, group, self._objects.due(group, BATCH_SIZE))
                self._objects.renew(group)
                self._lock.take()
        return 0

    @contextmanager
    def _apart_from_other_groups(self, group: Group) -> Iterator[None]:
        """Put a group's due looks off if the block fails in a way that no one has foreseen, so that others go on."""
        try:
            yield
        except (Transient, NewerFormat):
            raise
        except Exception:
            log.exception("the look at these objects failed, and is put off", group=str(group))
            uids = [record.place.uid for record in self._objects.due(group, BATCH_SIZE)]
            self._objects.edit(uids, lambda record, now: replace(record, look=round(now + SAFETY_NET, 3)))

    def _review(self, policy: Policy) -> None:
        """Have every object judged again after a change of policy, and stop the clocks of rules that have gone."""
        redis = self._ledger.store.redis
        if self._reviewed != policy.digest and redis.get(keys.REVIEWED_POLICY) != policy.digest:
            for group in self._objects.groups():
                with self._apart_from_other_groups(group):
                    self._review_group(policy, group)
            redis.set(keys.REVIEWED_POLICY, policy.digest)
        self._reviewed = policy.digest

    def _review_group(self, policy: Policy, group: Group) -> None:
        clocks_in_use = _clocks_in_use(policy, group.cluster)
        section = ACTIONS[group.action].section if group.action else None
        delay = SWEEP_TAKES if len(self._objects.stored_in(group)) > LOOKED_AT_AT_ONCE else 0
        is_outdated: dict[str, bool] = {policy.digest: False}

        def review(record: ObjectRecord, now: float) -> ObjectRecord | None:
            digest = record.plan.policy if record.plan else ""
            if digest not in is_outdated:
                earlier = self._ledger.policies.get(digest)
                is_outdated[digest] = not (earlier and earlier.decides_alike(policy, section, group.cluster))
            # A rule that comes back must not count the time in which no one looked.
            record = replace(record, clocks={name: one for name, one in record.clocks.items() if name in clocks_in_use})
            if is_outdated[digest] and record.plan and record.plan.dry_run and (record.plan.due or 0) <= now:
                return transitions.dry_run_outdated(record, now)
            is_waiting = record.plan and record.plan.policy != policy.digest and not record.plan.state.is_ahead
            return transitions.looked_at_by(record, now + delay) if is_outdated[digest] or is_waiting else record

        self._objects.edit_group(group, review, between=self._lock.take)

    def _start(self, policy: Policy, group: Group, due: list[ObjectRecord]) -> None:
        named = self._ledger.jobs.get_all({record.job for record in due if record.job})
        holders = {name: job for name, job in named.items() if not job.state.ended}
        cancelled = {name for name, job in named.items() if job.state is State.CANCELLED}
        free = [record for record in due if record.job not in holders and record.job not in cancelled]
        is_covered = bool(group.action) and policy.covers(ACTIONS[group.action].section, group.cluster)
        wanted = [record for record in free if _may_be_acted_on(record, is_covered)]

        origin = self._origin(policy, group, due)
        jobs = self._jobs_for(group, wanted)
        started = {job.id: job for job in jobs.values()}
        parked = [job for job in holders.values() if job.state is State.PARKED and not job.event.spec.request]
        edits = [self._ledger.jobs.found(job, origin) for job in started.values()]
        # As after a repeated event from the watcher, a parked job gets another pass once it has cooled off.
        edits += [self._ledger.jobs.found(job, job.origin.changed(sender=WATCHER)) for job in parked]
        # This writes a rejection that is not on its object yet, and ends the record if the object has gone.
        rejected = [entry_of(record) for record in due if record.state is ObjectState.REJECTED]
        edits += [self._ledger.jobs.found(new_job(rejection_event(entry)), origin) for entry in rejected]
        self._ledger.jobs.change_all(edits)
        for name in {record.job for record in due if not record.passive} & holders.keys():
            self._ledger.controls.wake_one(name, [State.HELD, State.SLEEPING])

        def transition_for(seen: ObjectRecord) -> Transition:
            job = jobs[seen.place.uid].id if seen.place.uid in jobs and is_covered else seen.job

            def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
                if not record or (record.look, record.updated) != (seen.look, seen.updated):
                    return record  # Its job has been quicker.
                if job in holders or job in started:
                    # A job that is under way may have passed the object already, and will not decide on it again.
                    recheck = min(max(now - record.updated, SHORTEST_RECHECK), SAFETY_NET)
                    return replace(record, job=job, look=round(now + recheck, 3))
                return transitions.released(record, now)

            return transition

        self._objects.change({record.place.uid: transition_for(record) for record in due})

    def _origin(self, policy: Policy, group: Group, due: list[ObjectRecord]) -> Origin:
        if policy.source_of(group.cluster):
            return Origin(at=max((record.updated for record in due), default=0))
        return Origin(identity=self._objects.identity_of(group.cluster))

    def _jobs_for(self, group: Group, records: list[ObjectRecord]) -> dict[str, Job]:
        """Make the job for each record, by its UID. A chain that works in batches gets one for all of them."""
        if not records:
            return {}
        head, places = self._chains.of(group.action).steps[0], [record.place for record in records]
        if not issubclass(head.data, Batch):
            return {
                one.uid: new_job(Event(action=one.action, cluster=one.cluster, namespace=one.namespace, name=one.name))
                for one in places
            }
        addresses = [Address(place.api_version, place.kind, place.namespace, place.name) for place in places]
        memory = Memory(Batch(addresses=addresses, revisit=True).stored())
        salt = secrets.token_hex(8)  # An earlier batch of the same objects may still be running, past its reading.
        event = Event(action=group.action, cluster=group.cluster)
        job = new_job(event, Kind.SUBTASK, salt, first_step=head.name, memory=memory)
        return {place.uid: job for place in places}


def _may_be_acted_on(record: ObjectRecord, is_covered: bool) -> bool:
    """Tell whether a look may start a job. Where the policy no longer covers it, that can only take back our marks."""
    action = ACTIONS.get(record.place.action)
    if record.passive or not action or action.request:
        return False
    return is_covered or (action.undoable and record.state is not ObjectState.SCHEDULED)


def _clocks_in_use(policy: Policy, cluster: str) -> set[str]:
    rules = [rule for rule in policy.rules if not cluster or matches(cluster, rule.clusters)]
    warns = any(rule.warn_for for rule in rules) or (policy.ttl and policy.ttl.warn_for)
    return {rule.meaning for rule in rules} | ({WARNINGS} if warns else set())
