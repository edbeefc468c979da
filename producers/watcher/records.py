"""What a watcher writes to the object records by itself. Each of these changes can only delay a deletion."""

from collections.abc import Collection

from deadhead.features.contract import Use
from deadhead.ledger.objects import Name, Objects, transitions
from deadhead.ledger.objects.record import ObjectRecord
from deadhead.schema.events import Event


class WatchedRecords:
    """The publisher makes one, and calls it on a thread."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def restart_clocks(self, uses: Collection[tuple[str, Use]]) -> None:
        """Restart the clocks that each use bears on. Each comes with its cluster."""
        by_name: dict[Name, list[Use]] = {}
        for cluster, use in uses:
            by_name.setdefault((cluster, use.namespace, use.name), []).append(use)

        def restart(record: ObjectRecord, now: float) -> ObjectRecord:
            place = record.place
            for use in by_name.get((place.cluster, place.namespace, place.name), ()):
                if place.kind in ("", use.kind):
                    record = transitions.used(record, dict(use.clocks), now)
            return record

        self._objects.edit([record.place.uid for record in self._objects.named(by_name) if record.clocks], restart)

    def stop_clocks(self, cluster: str, uid: str, clocks: list[str]) -> None:
        def stop(record: ObjectRecord, now: float) -> ObjectRecord:
            if record.place.cluster not in ("", cluster):
                return record
            for clock in clocks:
                record = transitions.with_clock(record, clock, None)
            return transitions.looked_at_by(record, now)  # The time that it shows may have rested on one of them.

        self._objects.edit([uid], stop)

    def release(self, sweep: Event, uids: list[str]) -> None:
        def release(record: ObjectRecord, now: float) -> ObjectRecord | None:
            is_ours = record.place.cluster in ("", sweep.cluster) and record.place.action in ("", sweep.action)
            return transitions.lost_its_match(record, now) if is_ours else record

        self._objects.edit(uids, release)
