"""Reads records for one step or one command, and gives the rules their clocks out of them."""

import threading
from collections import Counter
from collections.abc import Callable

from deadhead.fleet.clocks import ClockReading, Clocks
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.encoding import decode, record_id
from deadhead.ledger.objects.record import Clock, ObjectRecord, Place, RecordGroup
from deadhead.ledger.objects.transitions import Transition
from deadhead.safety.protection import EXPIRE

READ_ONE_BY_ONE = 250
"""After this many reads in one group, which is a little over a batch, the step must be sweeping that group."""


class RecordCache:
    """Holds the records as they were when first asked for. A step's `Recorder` has one, and so do commands that plan.

    It reads records one at a time at first. Once it has been asked for many of one group, it reads that group whole.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._objects = ledger.objects
        self._whole_groups: dict[RecordGroup, dict[str, bytes]] = {}
        self._sources_by_group: dict[RecordGroup, list[dict[str, bytes]]] = {}
        self._read_singly: dict[str, ObjectRecord | None] = {}
        self._single_reads = Counter[RecordGroup]()
        self._lock = threading.Lock()

    def get(self, place: Place) -> ObjectRecord | None:
        if place.uid in self._read_singly:
            return self._read_singly[place.uid]
        group = place.group
        if group not in self._whole_groups and self._single_reads[group] < READ_ONE_BY_ONE:
            self._single_reads[group] += 1
            self._read_singly[place.uid] = self._objects.get(place.uid)
            return self._read_singly[place.uid]
        # In most sweeps no object has a record, so the id is worked out only if there is one to compare it with.
        sources = [source for source in self._sources_for(group) if source]
        if not sources:
            return None
        key = record_id(place.uid)
        return next((decode(source[key]) for source in sources if key in source), None)

    def _sources_for(self, group: RecordGroup) -> list[dict[str, bytes]]:
        """Return a group's records, and those that lack an action, kind or cluster, as migrated records can."""
        if group not in self._sources_by_group:
            without_action = group._replace(action="")
            without_kind = without_action._replace(api_group="", kind="")
            without_cluster = without_kind._replace(cluster="")
            groups = (group, without_action, without_kind, without_cluster)
            self._sources_by_group[group] = [self.whole(source) for source in groups]
        return self._sources_by_group[group]

    def whole(self, group: RecordGroup) -> dict[str, bytes]:
        """Return all of a group's records by their ids, still encoded."""
        with self._lock:
            if group not in self._whole_groups:
                self._whole_groups[group] = self._objects.stored_in(group)
            return self._whole_groups[group]


class StoredClocks(Clocks):
    """Keeps the clocks of one cluster's objects in their records. The rules of `object.expire` use it.

    A `Recorder` makes one with a `write` function, which queues each change. A command makes one without, and only
    reads.
    """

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

    def read(self, clock: str, obj: Obj) -> ClockReading | None:
        record = self._cache.get(Place.of(obj, self._cluster, EXPIRE))
        if not (record and self._runs_under_this_name(record)):
            return None
        stored = record.clocks.get(clock)
        return ClockReading(stored.since, stored.about) if stored else None

    def start(self, clock: str, obj: Obj, now: float, about: str = "") -> float:
        """Start a clock at `now` or at Redis's time, whichever is later. Leave a running clock as it is."""
        since = round(max(now, self._ledger.store.now()), 3)
        self._change(clock, obj, lambda running: running or Clock(since, about))
        return since

    def restart(self, clock: str, obj: Obj, about: str) -> None:
        since = round(self._ledger.store.now(), 3)
        self._change(clock, obj, lambda _: Clock(since, about))

    def amend(self, clock: str, obj: Obj, about: str) -> None:
        self._change(clock, obj, lambda running: Clock(running.since, about) if running else None)

    def stop(self, clock: str, obj: Obj) -> None:
        if self.read(clock, obj):
            self._change(clock, obj, lambda _: None)

    def watched_since(self, subject: str) -> float | None:
        if subject not in self._watched:
            self._watched[subject] = self._ledger.watchers.unbroken_since(self._cluster, subject)
        return self._watched[subject]

    def _runs_under_this_name(self, record: ObjectRecord) -> bool:
        """Tell whether the record has this name for its cluster, or none. One cluster can have several names.

        Only the watcher of that name restarts them. Under another name, they could count a time of use as idle.
        """
        return record.place.cluster in ("", self._cluster)

    def _change(self, clock: str, obj: Obj, change: Callable[[Clock | None], Clock | None]) -> None:
        place = Place.of(obj, self._cluster, EXPIRE)

        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord | None:
            if record and not self._runs_under_this_name(record):
                return record
            changed_clock = change(record.clocks.get(clock) if record else None)
            if not (record or changed_clock):
                return None
            return transitions.with_clock(record or transitions.blank(place, now), clock, changed_clock)

        self._write(place.uid, transition)
