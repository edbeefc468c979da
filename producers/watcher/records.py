"""The changes that a watcher makes to object records by itself.

A worker might look too late to see a short-lived change, such as a pod that uses a ConfigMap for a minute. So the
watcher records such changes directly. That is safe, because each of them can only delay a deletion.

A record may lack its cluster, action or kind, as after a migration. Such an empty field matches any value here.
"""

from collections.abc import Collection

from deadhead.features.contract import Use
from deadhead.ledger.objects import Name, Objects, transitions
from deadhead.ledger.objects.record import ObjectRecord
from deadhead.schema.events import Event


class WatchedRecords:
    """Edits the records of watched objects. The publisher makes one, and calls it on a thread, since it blocks."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def restart_clocks(self, uses: Collection[tuple[str, Use]]) -> None:
        """Restart the clocks that each use bears on. Each use is paired with the name of its cluster."""
        uses_by_name: dict[Name, list[Use]] = {}
        for cluster, use in uses:
            uses_by_name.setdefault((cluster, use.namespace, use.name), []).append(use)

        def restart(record: ObjectRecord, now: float) -> ObjectRecord:
            place = record.place
            for use in uses_by_name.get((place.cluster, place.namespace, place.name), ()):
                if place.kind in ("", use.kind):
                    record = transitions.used(record, dict(use.clocks), now)
            return record

        uids = [record.place.uid for record in self._objects.named(uses_by_name) if record.clocks]
        self._objects.edit(uids, restart)

    def stop_clocks(self, cluster: str, uid: str, clocks: list[str]) -> None:
        """Stop the named clocks of an object, and have the object looked at, as its time may have rested on them."""

        def stop(record: ObjectRecord, now: float) -> ObjectRecord:
            if record.place.cluster not in ("", cluster):
                return record
            for clock in clocks:
                record = transitions.with_clock(record, clock, None)
            return transitions.with_look_no_later_than(record, now)

        self._objects.edit([uid], stop)

    def end_plans(self, sweep: Event, uids: list[str]) -> None:
        """End the plans that the sweep's action has for the objects. Another action's or cluster's plans stay."""

        def end_plan(record: ObjectRecord, now: float) -> ObjectRecord | None:
            place = record.place
            if place.cluster in ("", sweep.cluster) and place.action in ("", sweep.action):
                return transitions.lost_its_match(record, now)
            return record

        self._objects.edit(uids, end_plan)
