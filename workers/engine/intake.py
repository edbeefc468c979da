"""Turns the events on the stream into jobs: only while the workers agree on the policy, and slowly if Redis is full.

The stream is read in order. Behind a storm, the events of other actions and clusters are also taken out of turn.
"""

import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from itertools import islice

from deadhead.base.errors import InvalidInput, NewerFormat
from deadhead.base.logs import log
from deadhead.ledger.queue.job import WATCHER, Origin, State
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.queue.turns import in_turns
from deadhead.ledger.store import TIGHT
from deadhead.ledger.stream import READ_AT_ONCE, SURVEYED_AT_ONCE, Entry, arrival_number
from deadhead.schema.policy import Policy
from workers.engine.execute import Runtime

IN_FLIGHT = 200
"""Where memory is short, an event waits while this many jobs are unfinished. A job is four to seven times its size."""
SURVEYS = 40
_RESTING = (State.SLEEPING, State.PARKED, State.STUCK)


class Intake:
    def __init__(self, runtime: Runtime, consumer: str) -> None:
        self._runtime, self._ledger, self._consumer = runtime, runtime.ledger, consumer
        self._resting: int | None = None
        """The jobs that were at rest when memory ran short, and which no wait would end."""
        self._busy = False
        self._surveyed, self._ahead = "0-0", dict[str, deque[str]]()
        """The ids of the unread entries, by action and cluster."""

    def take_in(self, block: float) -> None:
        if self._has_room():
            entries = self._ledger.stream.read(self._consumer, block)
            self._busy = len(entries) > 10
            if len(entries) == READ_AT_ONCE:
                self._record(self._out_of_turn(entries[-1].id))
            else:
                self._ahead.clear()
            self._record(entries)
            if sum(map(len, self._ahead.values())) > SURVEYED_AT_ONCE:
                time.sleep(0.1)  # Jobs are recorded far faster than they are run, and the steps need the core.
        else:
            time.sleep(0.25)

    def reclaim(self, *, own: bool = False) -> None:
        """Takes over what another worker read and never recorded; or, with `own`, what this one did."""
        stream = self._ledger.stream
        self._record(stream.read(self._consumer, 0, pending=True) if own else stream.reclaim(self._consumer))

    def _out_of_turn(self, read_until: str) -> list[Entry]:
        """Take unread entries from behind a storm, by the rule with which the queue shares out its slots."""
        stream, lanes, head = self._ledger.stream, self._ahead, _order(read_until)
        self._surveyed = max(self._surveyed, read_until, key=_order)
        for _ in range(SURVEYS):
            self._surveyed, found = stream.survey(self._surveyed)
            for lane, ids in found.items():
                lanes.setdefault(lane, deque()).extend(ids)
            if sum(map(len, found.values())) < SURVEYED_AT_ONCE:
                break
        for lane, waiting in list(lanes.items()):
            while waiting and _order(waiting[0]) <= head:
                waiting.popleft()
            if not waiting:
                del lanes[lane]
        # The storm itself is left to the reading in order. Of the other lanes, the shortest and newest go first.
        others = dict(sorted(lanes.items(), key=lambda lane: len(lane[1]), reverse=True)[:0:-1])
        served, chosen = Counter[str](), list[str]()
        for lane, entry_id in islice(in_turns(others, served), READ_AT_ONCE):
            served[lane] += 1
            chosen.append(entry_id)
        return stream.take(self._consumer, chosen)

    def _has_room(self) -> bool:
        store, jobs = self._ledger.store, self._ledger.jobs
        if store.server(fresh=self._busy and bool(store.server().maxmemory)).fullness < TIGHT:
            self._resting = None
            return True
        jobs.forget_ended(IN_FLIGHT)
        counts = jobs.counts()
        if self._resting is None:
            self._resting = sum(counts[state] for state in _RESTING)
        return sum(count for state, count in counts.items() if not state.ended) < self._resting + IN_FLIGHT

    def _record(self, entries: list[Entry]) -> None:
        """Entries that are left unrecorded stay pending, and are reclaimed."""
        policy, jobs = self._runtime.snapshot.policy, self._ledger.jobs
        if not entries or self._runtime.policy.problem or self._ledger.processes.dispute(policy.digest):
            return
        self._ledger.store.check_format()
        arrivals = [arrival for entry in entries if (arrival := self._arrival(entry, policy))]
        with suppress(NewerFormat):
            jobs.change_all(arrivals)
            return
        for arrival in arrivals:
            try:
                jobs.change_all([arrival])
            except NewerFormat as error:  # For a newer worker to reclaim.
                log.error(str(error))

    def _arrival(self, entry: Entry, policy: Policy) -> Edit[None] | None:
        """None for an entry that is refused or repeats another. It is settled here."""
        ledger = self._ledger
        try:
            event = entry.event()
            first = ledger.stream.first_with_key(event, entry.id)
            if not (entry.sender == WATCHER and event.cluster):  # In a rollout, the watcher's policy may be ahead.
                event = event.with_cluster(policy)
        except InvalidInput as error:
            log.warning("event refused", id=entry.id, reason=str(error))
            ledger.stream.dead_letter(entry, str(error))
            return None
        if first != entry.id:
            ledger.reports.alias(entry.id, first)
            ledger.stream.discard(entry)
            return None
        at = arrival_number(entry.id) / 1e6 if policy.source_of(event.cluster or "") else 0
        identity = ""
        if entry.sender == WATCHER and event.fingerprint:
            # A command's fingerprint gives it a job of its own. The watcher's binds the job that all senders share.
            identity = event.fingerprint
            event = event.model_copy(update={"fingerprint": None})
        origin = Origin(sender=entry.sender, at=at, identity=identity)
        ledger.postponements.accept(event)
        return ledger.jobs.arrival(
            event, origin, entry.id, partial(ledger.stream.acknowledge, entry.id), fresh=entry.fresh
        )


def _order(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))
