"""Intake: turns the events on the Redis stream into jobs.

The workers read the stream as one consumer group. An entry is acknowledged in the transaction that records its job. If
a worker dies before that, or may not record jobs because the workers' policies differ, the entry stays pending, and is
reclaimed later.

The stream is read in order. So a storm of events from one cluster would delay every event behind it. When a read comes
back full, intake therefore also surveys the unread entries, sorts them into lanes by action and cluster, and takes some
entries of the other lanes out of turn.

A job takes four to seven times the memory of its event. When Redis is short of memory, intake therefore leaves the
events on the stream, and records jobs only as fast as jobs end.
"""

import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

from deadhead.base.errors import InvalidInput, NewerFormat
from deadhead.base.logs import log
from deadhead.ledger.queue.job import WATCHER, Origin, State
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.queue.turns import in_turns
from deadhead.ledger.store import TIGHT
from deadhead.ledger.stream import READ_AT_ONCE, SURVEYED_AT_ONCE, StreamEntry, arrival_number
from deadhead.ledger.stream_ids import position
from deadhead.schema.policy import Policy
from workers.engine.runtime import Runtime

MAX_JOBS_IF_MEMORY_IS_SHORT = 200
"""When Redis is short of memory, events wait on the stream while this many jobs are unfinished."""
SURVEYS_PER_ROUND = 40
"""The most pages of unread entries that one round surveys."""
_BUSY_ABOVE = 10
"""After a read of more than this many entries, Redis's memory may fill quickly, and is measured afresh."""
_RESTING_STATES = (State.SLEEPING, State.PARKED, State.STUCK)

StartAtOnce = Callable[[Edit[None]], bool]
"""Records a lone event and starts its job in one go, if it can. It returns whether the event has been recorded."""


class Intake:
    """One worker's reader of the stream. The dispatcher makes it, and calls it in a loop."""

    def __init__(self, runtime: Runtime, consumer: str, start_at_once: StartAtOnce = lambda _: False) -> None:
        """Prepare to read under the name `consumer` in the stream's consumer group."""
        self._runtime = runtime
        self._ledger = runtime.ledger
        self._consumer = consumer
        self._start_at_once = start_at_once
        self._resting_jobs: int | None = None
        """How many jobs were at rest when memory ran short. No wait would end those, so the limit leaves them out."""
        self._is_busy = False
        self._surveyed_until = "0-0"
        """The id of the last entry that a survey has seen."""
        self._unread_by_lane: dict[str, deque[str]] = {}
        """The ids of the surveyed entries that are still unread, by action and cluster."""

    def take_in(self, block: float) -> None:
        """Read the next entries and record their jobs. Wait up to `block` seconds for an entry to arrive."""
        if not self._has_room():
            time.sleep(0.25)
            return

        entries = self._ledger.stream.read(self._consumer, block)
        self._is_busy = len(entries) > _BUSY_ABOVE
        if len(entries) == READ_AT_ONCE:
            self._record(self._take_out_of_turn(read_until=entries[-1].id))
        else:
            self._unread_by_lane.clear()
        self._record(entries, may_start=len(entries) == 1)

        # In a storm, jobs are recorded far faster than they are run, and the steps need the processor more.
        unread_count = sum(len(entry_ids) for entry_ids in self._unread_by_lane.values())
        if unread_count > SURVEYED_AT_ONCE:
            time.sleep(0.1)

    def reclaim(self, *, own: bool = False) -> None:
        """Record the entries that another worker has read and abandoned or, with `own`, those that this worker has."""
        stream = self._ledger.stream
        entries = stream.read(self._consumer, 0, pending=True) if own else stream.reclaim(self._consumer)
        self._record(entries)

    def _take_out_of_turn(self, read_until: str) -> list[StreamEntry]:
        """Take unread entries from behind a storm, by the rule with which the work queue shares out its slots."""
        self._survey_unread(read_until)

        # The longest lane is the storm itself, and is left to the reading in order. Of the other lanes, the shortest
        # goes first, and of equally short ones the newest.
        unread = self._unread_by_lane
        longest_first = sorted(unread, key=lambda lane: len(unread[lane]), reverse=True)
        other_lanes = {lane: unread[lane] for lane in reversed(longest_first[1:])}

        served: Counter[str] = Counter()
        chosen_ids = []
        for lane, entry_id in islice(in_turns(other_lanes, served), READ_AT_ONCE):
            served[lane] += 1
            chosen_ids.append(entry_id)
        return self._ledger.stream.take(self._consumer, chosen_ids)

    def _survey_unread(self, read_until: str) -> None:
        """Add the entries that no survey has seen to their lanes, and remove those that have been read since."""
        self._surveyed_until = max(self._surveyed_until, read_until, key=position)
        for _ in range(SURVEYS_PER_ROUND):
            self._surveyed_until, ids_by_lane = self._ledger.stream.survey(self._surveyed_until)
            for lane, entry_ids in ids_by_lane.items():
                self._unread_by_lane.setdefault(lane, deque()).extend(entry_ids)
            surveyed_count = sum(len(entry_ids) for entry_ids in ids_by_lane.values())
            if surveyed_count < SURVEYED_AT_ONCE:  # That was the end of the stream.
                break

        read_position = position(read_until)
        for lane, unread_ids in list(self._unread_by_lane.items()):
            while unread_ids and position(unread_ids[0]) <= read_position:
                unread_ids.popleft()
            if not unread_ids:
                del self._unread_by_lane[lane]

    def _has_room(self) -> bool:
        """Tell whether Redis has room for more jobs. If memory is short, first free that of some ended jobs."""
        store = self._ledger.store
        jobs = self._ledger.jobs
        needs_fresh_figures = self._is_busy and bool(store.server().maxmemory)
        if store.server(fresh=needs_fresh_figures).fullness < TIGHT:
            self._resting_jobs = None
            return True

        jobs.forget_ended(MAX_JOBS_IF_MEMORY_IS_SHORT)
        counts = jobs.counts()
        if self._resting_jobs is None:
            self._resting_jobs = sum(counts[state] for state in _RESTING_STATES)
        unfinished_jobs = sum(count for state, count in counts.items() if not state.ended)
        return unfinished_jobs < self._resting_jobs + MAX_JOBS_IF_MEMORY_IS_SHORT

    def _record(self, entries: list[StreamEntry], *, may_start: bool = False) -> None:
        """Record the entries' jobs. An entry that cannot be recorded now stays pending, and is reclaimed later."""
        policy = self._runtime.snapshot.policy
        jobs = self._ledger.jobs
        if not entries or self._runtime.policy.problem:
            return
        # The policy has no say in how a watcher's event is recorded, and each step checks the workers' agreement.
        is_lone_watch_event = may_start and entries[0].sender == WATCHER
        if not is_lone_watch_event:
            if self._ledger.processes.policy_mismatch(policy.digest):
                return
            self._ledger.store.check_format()
        edits = [edit for entry in entries if (edit := self._job_edit_for(entry, policy))]
        if may_start and edits and self._start_at_once(edits[0]):
            return
        if is_lone_watch_event:
            self._ledger.store.check_format()
        with suppress(NewerFormat):
            jobs.change_all(edits)
            return

        # A newer version has written one of these jobs. Record the others, and leave that entry to a newer worker.
        for edit in edits:
            try:
                jobs.change_all([edit])
            except NewerFormat as error:
                log.error(str(error))

    def _job_edit_for(self, entry: StreamEntry, policy: Policy) -> Edit[None] | None:
        """Return the edit that records the entry's event in its job, and acknowledges the entry.

        An entry that is invalid, or repeats an idempotency key, is taken off the stream here, and None is returned.
        """
        ledger = self._ledger
        try:
            event = entry.event()
            first_id = ledger.stream.first_with_key(event, entry.id)
            # In a rollout, a watcher's policy may be ahead of this one. So its events are checked only when they run.
            if not (entry.sender == WATCHER and event.cluster):
                # The labels of a source that cannot be read may be out of date. The job is held until they are known.
                are_labels_known = policy.source_of(event.cluster or "") not in self._runtime.snapshot.problems
                event = event.with_cluster(policy if are_labels_known else policy.with_traits({}))
        except InvalidInput as error:
            log.warning("event refused", id=entry.id, reason=str(error))
            ledger.stream.dead_letter(entry, str(error))
            ledger.abandon(entry)
            return None
        if first_id != entry.id:
            ledger.reports.alias(entry.id, first_id)
            ledger.stream.discard(entry)
            return None

        # A discovered cluster may be recreated under its name, and so may an object that is to be deleted now. Such
        # jobs note when they were asked for.
        needs_its_time = policy.source_of(event.cluster or "") or event.params.get("now")
        sent_at = arrival_number(entry.id) / 1e6 if needs_its_time else 0
        # A fingerprint is part of a job's id, which gives a command a job of its own. A watcher's event belongs to the
        # job that all senders share, so its fingerprint moves to that job's origin.
        identity = ""
        if entry.sender == WATCHER and event.fingerprint:
            identity = event.fingerprint
            event = event.model_copy(update={"fingerprint": None})
        origin = Origin(sender=entry.sender, at=sent_at, identity=identity)

        ledger.postponements.accept(event)
        acknowledge = partial(ledger.stream.acknowledge, entry.id)
        return ledger.jobs.edit_for_event(event, origin, entry.id, acknowledge, fresh=entry.fresh)
