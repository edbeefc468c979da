"""Reads records for one step or one command, and gives the rules their clocks out of them."""

import threading
from collections import Counter
from collections.abc import Callable

from deadhead.fleet.clocks import Clocks, Reading
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.encoding import decode, record_id
from deadhead.ledger.objects.record import Clock, Group, ObjectRecord, Place
from deadhead.ledger.objects.transitions import Transition
from deadhead.safety.protection import EXPIRE

READ_ONE_BY_ONE = 250


class RecordCache:
    """The records as they were when first asked for. Past a batch's worth of one group, it reads that group whole."""

    def __init__(self, ledger: Ledger) -> None:
        self._objects = ledger.objects
        self._groups: dict[Group, dict[str, bytes]] = {}
        self._with_the_unplaced: dict[Group, list[dict[str, bytes]]] = {}
        self._single: dict[str, ObjectRecord | None] = {}
        self._asked = Counter[Group]()
        self._lock = threading.Lock()

    def get(self, place: Place) -> ObjectRecord | None:
        if place.uid in self._single:
            return self._single[place.uid]
        group = place.group
        if group not in self._groups and self._asked[group] < READ_ONE_BY_ONE:
            self._asked[group] += 1
            self._single[place.uid] = self._objects.get(place.uid)
            return self._single[place.uid]
        candidates = [records for records in self._where_it_may_be(group) if records]
        name = record_id(place.uid) if candidates else ""
        return next((decode(records[name]) for records in candidates if name in records), None)

    def _where_it_may_be(self, group: Group) -> list[dict[str, bytes]]:
        """Return a group's records, and those that lack an action, kind or cluster, as migrated records can."""
        if group not in self._with_the_unplaced:
            unplaced = group._replace(action=""), Group(group.cluster, "", "", ""), Group("", "", "", "")
            self._with_the_unplaced[group] = [self.whole(one) for one in (group, *unplaced)]
        return self._with_the_unplaced[group]

    def whole(self, group: Group) -> dict[str, bytes]:
        with self._lock:
            if group not in self._groups:
                self._groups[group] = self._objects.stored_in(group)
            return self._groups[group]


class StoredClocks(Clocks):
    """The clocks of one cluster's objects. Without `write`, they can only be read."""

    def __init__(
        self,
        ledger: Ledger,
        cluster: str,
        cache: RecordCache | None = None,
        write: Callable[[str, Transition], None] = lambda *_: None,
    ) -> None:
        super().__init__()
        self._ledger = ledger
        self._cluster = cluster
        self._cache = cache or RecordCache(ledger)
        self._write = write
        self._watched: dict[str, float | None] = {}

    def read(self, clock: str, obj: Obj) -> Reading | None:
        record = self._cache.get(Place.of(obj, self._cluster, EXPIRE))
        stored = record.clocks.get(clock) if record and self._is_ours(record) else None
        return Reading(stored.since, stored.about) if stored else None

    def start(self, clock: str, obj: Obj, now: float, about: str = "") -> float:
        """Start it by Redis's clock, which `now` never passes. One that another step has just started runs on."""
        since = round(max(now, self._ledger.store.now()), 3)
        self._change(clock, obj, lambda running: running or Clock(since, about))
        return since

    def restart(self, clock: str, obj: Obj, about: str) -> None:
        since = round(self._ledger.store.now(), 3)
        self._change(clock, obj, lambda _: Clock(since, about))

    def amend(self, clock: str, obj: Obj, about: str) -> None:
        self._change(clock, obj, lambda running: running and Clock(running.since, about))

    def stop(self, clock: str, obj: Obj) -> None:
        if self.read(clock, obj):
            self._change(clock, obj, lambda _: None)

    def watched_since(self, subject: str) -> float | None:
        if subject not in self._watched:
            self._watched[subject] = self._ledger.watchers.unbroken_since(self._cluster, subject)
        return self._watched[subject]

    def _is_ours(self, record: ObjectRecord) -> bool:
        """Tell whether its clocks run under this name of its cluster, whose watcher is the one that restarts them."""
        return record.place.cluster in ("", self._cluster)

    def _change(self, clock: str, obj: Obj, change: Callable[[Clock | None], Clock | None]) -> None:
        place = Place.of(obj, self._cluster, EXPIRE)

        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            if record and not self._is_ours(record):
                return record
            new = change(record.clocks.get(clock) if record else None)
            return (
                transitions.with_clock(record or transitions.blank(place, now), clock, new) if record or new else None
            )

        self._write(place.uid, transition)
