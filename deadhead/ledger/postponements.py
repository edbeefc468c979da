"""Holds an object from the moment at which its postponement is accepted, until a worker has written that on it.

The cluster may be away in between, and the deletion may be the first to reach it afterwards.
"""

from dataclasses import asdict, replace

import orjson

from deadhead.ledger.keys import POSTPONEMENTS
from deadhead.ledger.store import Store
from deadhead.safety.readings import MAX_AGE
from deadhead.safety.records import Postponement
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy.owners import PostponeParams

POSTPONE = "object.postpone"


class Postponements:
    """Part of the ledger. Whoever takes an event in calls `accept`, and the job of `object.postpone` settles it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def accept(self, event: Event) -> None:
        """Hold the event's object if the event is a postponement. Any other event is passed over."""
        if event.action == POSTPONE and not (event.dry_run or event.params.get("cancel")):
            self._put(_field(event, event.cluster), self._asked_for_by(event))

    def settle(self, event: Event, written_on: str | None = None) -> None:
        """End the hold. If the postponement was written on the UID `written_on`, let it outlast older evidence."""
        if written_on and event.params.get("cancel"):
            self._redis.hdel(POSTPONEMENTS, written_on)
        elif written_on:
            outlasting = replace(self._asked_for_by(event), uid=written_on, until=self._store.now() + MAX_AGE)
            self._put(written_on, outlasting)
        # A sender may leave the cluster out, which a worker then fills in.
        self._redis.hdel(POSTPONEMENTS, _field(event, event.cluster), _field(event, None))

    def pending(self) -> tuple[Postponement, ...]:
        found = {field: Postponement(**orjson.loads(raw)) for field, raw in self._redis.hgetall(POSTPONEMENTS).items()}
        now = self._store.now()
        if over := [field for field, postponement in found.items() if postponement.until <= now]:
            self._redis.hdel(POSTPONEMENTS, *over)
        return tuple(postponement for postponement in found.values() if postponement.until > now)

    def _asked_for_by(self, event: Event) -> Postponement:
        until = validate(PostponeParams, event.params, "params").end(self._store.now())
        return Postponement(event.cluster, event.namespace, event.name or "", until, event.uid)

    def _put(self, field: str, postponement: Postponement) -> None:
        self._redis.hset(POSTPONEMENTS, field, orjson.dumps(asdict(postponement)))


def _field(event: Event, cluster: str | None) -> str:
    return orjson.dumps(
        [cluster, event.namespace, event.name, event.kind, event.params.get("for") or event.params.get("until")]
    ).decode()
