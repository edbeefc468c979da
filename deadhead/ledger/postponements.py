"""Holds an object from the moment at which its postponement is accepted, until a worker has marked the object.

The cluster may be away in between. When it is back, the job that deletes the object may reach it before the job that
marks the object does. So every decision also reads the postponements that are pending here.
"""

from dataclasses import asdict, replace

import orjson

from deadhead.ledger.keys import POSTPONEMENTS
from deadhead.ledger.store import Store
from deadhead.safety.readings import MAX_AGE
from deadhead.safety.records import PendingPostponement
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy.owners import PostponeParams

POSTPONE = "object.postpone"


class Postponements:
    """The part of the ledger that has the pending postponements.

    Whoever takes an event in calls `accept`, and the job of `object.postpone` calls `settle`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def accept(self, event: Event) -> None:
        """Hold the event's object if the event is a postponement. Any other event is passed over."""
        if _holds_its_object(event):
            self._put(_field(event, event.cluster), self._asked_for_by(event))

    def settle(self, event: Event, written_on: str | None = None) -> None:
        """End the hold of an event. `written_on` is the UID of the object that has been marked, if one has.

        A decision may still use evidence that was read before the mark was written. So that object stays held, under
        its UID, until such evidence is too old to use.
        """
        if written_on and event.params.get("cancel"):
            self._redis.hdel(POSTPONEMENTS, written_on)
        elif written_on:
            short_hold = replace(
                self._asked_for_by(event), uid=written_on, is_written=True, until=self._store.now() + MAX_AGE
            )
            self._put(written_on, short_hold)
        # A sender may leave the cluster out, which a worker then fills in.
        self._redis.hdel(POSTPONEMENTS, _field(event, event.cluster), _field(event, None))

    def abandon(self, event: Event) -> None:
        """End the hold of an event that was cancelled or refused, and so will never be written on its object."""
        if _holds_its_object(event):
            self.settle(event)

    def pending(self) -> tuple[PendingPostponement, ...]:
        """Return the postponements that hold objects now, and remove those that have run out."""
        found = {
            field: PendingPostponement(**orjson.loads(raw)) for field, raw in self._redis.hgetall(POSTPONEMENTS).items()
        }
        now = self._store.now()
        expired = [field for field, postponement in found.items() if postponement.until <= now]
        if expired:
            self._redis.hdel(POSTPONEMENTS, *expired)
        return tuple(postponement for postponement in found.values() if postponement.until > now)

    def _asked_for_by(self, event: Event) -> PendingPostponement:
        until = validate(PostponeParams, event.params, "params").end(self._store.now())
        return PendingPostponement(event.cluster, event.namespace, event.name or "", until, event.uid)

    def _put(self, field: str, postponement: PendingPostponement) -> None:
        self._redis.hset(POSTPONEMENTS, field, orjson.dumps(asdict(postponement)))


def _holds_its_object(event: Event) -> bool:
    return event.action == POSTPONE and not (event.dry_run or event.params.get("cancel"))


def _field(event: Event, cluster: str | None) -> str:
    """Name the event's field in the hash. Two postponements of one object have a field each unless they are alike."""
    request = [cluster, event.namespace, event.name, event.params]
    return orjson.dumps(request, option=orjson.OPT_SORT_KEYS).decode()
