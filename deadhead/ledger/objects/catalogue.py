"""Keeps a short listing of every object record in a process's memory, so that all of them can be searched and sorted.

The index finds records by whole values, in one order. A search for a part of a name, another order, or a count under a
token's limits would have to read every record. The catalogue reads them all once, and from then on only those that have
changed: the script that stores a record also notes its id in a short stream, if its listing differs.

The catalogue remembers the last entry of that stream which it has seen. If that entry is no longer there, then the
stream was trimmed or Redis has lost data, and the catalogue reads everything again.
"""

import threading
from collections.abc import Callable, Iterable
from sys import intern

from msgspec import Struct

from deadhead.ledger import keys
from deadhead.ledger.connection import Redis
from deadhead.ledger.objects.encoding import decode, record_id
from deadhead.ledger.objects.record import ObjectRecord, ObjectState

CHANGES_KEPT = 10_000
"""The stream of changes is trimmed to about this many entries."""
_READ_AT_ONCE = 1000


class Listing(Struct, frozen=True, gc=False):
    """What one record is searched, sorted and counted by. `listing_of` makes it, and the `Catalogue` holds it."""

    id: str
    """The record's id. It also settles the order of records that are otherwise alike."""
    action: str
    cluster: str
    api_version: str
    kind: str
    namespace: str | None
    """A Namespace counts as being in itself."""
    name: str
    owner: str | None
    rule: str | None
    state: ObjectState
    due: int | None
    dry_run: bool
    policy: str
    """The digest of the policy that has decided about the object."""
    freed: dict[str, int] | None
    is_part_of_a_saving: bool
    """What the object frees is included in the figure of its Namespace or its Helm release."""


def listing_of(record: ObjectRecord | None) -> Listing | None:
    """Return a record's listing, or None if the record is not listed. Texts that many records share are interned."""
    if not (record and record.state):
        return None
    place = record.place
    plan = record.plan
    namespace = place.home_namespace
    return Listing(
        id=record_id(place.uid),
        action=intern(place.action),
        cluster=intern(place.cluster),
        api_version=intern(place.api_version),
        kind=intern(place.kind),
        namespace=namespace and intern(namespace),
        name=place.name,
        owner=record.owner and intern(record.owner),
        rule=record.rule and intern(record.rule),
        state=record.state,
        due=record.due,
        dry_run=record.dry_run,
        policy=intern(plan.policy) if plan else "",
        freed=plan.freed if plan and plan.freed else None,
        is_part_of_a_saving=bool(record.namespace_due or record.in_upcoming_release),
    )


class Catalogue:
    """The listings of all records. `Objects` makes it, and it stays empty until the console first asks for them."""

    def __init__(self, redis: Redis, load: Callable[[list[str]], list[ObjectRecord]]) -> None:
        self._redis = redis
        self._load = load
        self._lock = threading.Lock()
        self._listings: dict[str, Listing] = {}
        self._last_change: str | None = None

    def listings(self) -> list[Listing]:
        """Return the listings as they are now, in no particular order."""
        with self._lock:
            changes = self._redis.xrange(keys.OBJECT_CHANGES, self._last_change) if self._last_change else []
            change_ids = [change_id for change_id, _fields in changes]
            if change_ids[:1] == [self._last_change]:
                self._read_again(list({fields["id"] for _change_id, fields in changes[1:]}))
                self._last_change = change_ids[-1]
            else:
                self._read_all()
            return list(self._listings.values())

    def _read_again(self, ids: list[str]) -> None:
        for start in range(0, len(ids), _READ_AT_ONCE):
            batch = ids[start : start + _READ_AT_ONCE]
            records = self._load(batch)
            for key in batch:
                self._listings.pop(key, None)
            self._add(records)

    def _read_all(self) -> None:
        # The position is taken first, so a change that comes during the scan is read the next time.
        newest_changes = self._redis.xrevrange(keys.OBJECT_CHANGES, count=1)
        self._last_change = None
        self._listings = {}
        cursor = 0
        while True:
            # Records are not text, so the client must not decode them.
            cursor, stored = self._redis.execute_command(
                "HSCAN", keys.OBJECTS, cursor, "COUNT", _READ_AT_ONCE, NEVER_DECODE=True
            )
            self._add(map(decode, stored.values()))
            if not cursor:
                break
        self._last_change = next((change_id for change_id, _fields in newest_changes), None)

    def _add(self, records: Iterable[ObjectRecord]) -> None:
        for record in records:
            if listing := listing_of(record):
                self._listings[listing.id] = listing
