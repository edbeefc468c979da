"""Notices when Redis has lost what this process saw in it, and keeps a failover from losing what counts.

All that limits deletions leaves an entry in the audit stream. A process remembers the last entry that it saw, and the
ledger's epoch. If either is missing later, Redis was wiped, restored from a dump, or replaced by a lagging replica.
"""

import math
import secrets
import threading
import time
from dataclasses import dataclass, field, replace

import orjson

from deadhead.base.logs import log
from deadhead.ledger import keys
from deadhead.ledger.audit import Record
from deadhead.ledger.connection import follow_master
from deadhead.ledger.keys import AUDIT, LOST
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.ledger.stream import arrival_number

LOST_REASON = "Redis has lost data, so budgets and pauses may be out of date: check them, then run `deadhead resume`"
UNREPLICATED = "no replica of Redis answers, so a failover could lose the record of this write"
REPLICA_WAIT_MS = 1000
REPLICA_GRACE = 15
"""A replica that has gone is waited for this long. It may have been promoted, which its old master learns later."""
PROMOTION = 3
"""Sentinel takes up to this long to turn the other replicas to one that it has promoted. Until then they mislead."""

_RECORD = Record(
    sender="deadhead", job="", action="", verb="hold", cluster="*", kind="", rule="ledger.lost", evidence=LOST_REASON
)


@dataclass(frozen=True)
class Known:
    epoch: str = ""
    entry: str = "0-0"
    time: float = 0
    pauses: dict[str, str] = field(default_factory=dict)
    breakers: dict[str, str] = field(default_factory=dict)


class Continuity:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._check, self._lock = script(store.redis, "behind", "check_continuity"), threading.RLock()
        self.known, self.gaps = Known(), 0
        self.unreplicated = False
        """The last wait for a replica was in vain."""
        self._replica_seen, self._replicas, self._one_left_at = ("", -math.inf), 0, -math.inf

    def check(self) -> None:
        """If the ledger is behind: puts back the pauses and breakers that were known, and holds all deletions."""
        with self._lock:
            before, now = self.known, self._store.now()
            record = _RECORD.model_dump_json(exclude_defaults=True)
            gap, epoch, entry, *limits = self._check(args=[orjson.dumps(before), now, secrets.token_hex(8), record])
            pauses, breakers = (dict(zip(each[::2], each[1::2], strict=True)) for each in limits)
            if gap:
                self.gaps += 1
                log.error("Redis has lost data that this process had seen")
            # What no replica has does not count yet, and a failover may drop it. But a pause is never forgotten.
            vital = gap or not before.epoch or pauses.keys() - before.pauses.keys()
            self.known = Known(epoch, entry if self.replicated() or vital else before.entry, now, pauses, breakers)

    def confirm(self, entry: str) -> bool:
        """Whether this entry of the audit stream, and so all before it, would outlast a failover."""
        if not self.replicated(entry):
            return False
        with self._lock:
            self.known = replace(self.known, entry=max(self.known.entry, entry, key=arrival_number))
        return True

    def replicated(self, entry: str = "") -> bool:
        """Waits until a replica has all that was written so far. True at once where there is none."""
        server, (run_id, seen) = self._store.server(), self._replica_seen
        if server.replicas:
            self._replica_seen = server.run_id, time.monotonic()
        elif run_id != server.run_id or time.monotonic() - seen > REPLICA_GRACE:
            self.unreplicated = False
            return True
        # WAIT is about one connection's writes. Replicas get a message too, and it takes no memory.
        pipe = self._redis.pipeline(transaction=False).xrange(AUDIT, entry or "-", count=1)
        found, _, answers, info = (
            pipe.publish(keys.REPLICATION_CHANNEL, "").wait(1, REPLICA_WAIT_MS).info("replication").execute()
        )
        self.unreplicated = not answers
        if self._await_promotion(info.get("connected_slaves", 0)) or not answers:
            follow_master(self._redis)
            return False
        return not entry or [each for each, _ in found] == [entry]

    def lost(self) -> float | None:
        """Since when deletions are held because of lost data."""
        return None if (since := self._redis.get(LOST)) is None else float(since)

    def accept_loss(self) -> bool:
        """Lifts that hold. False if there was none."""
        return bool(self._redis.pipeline().delete(LOST).set(keys.LOSS_ACCEPTED, self._store.now()).execute()[0])

    def _await_promotion(self, replicas: int) -> bool:
        """True, and only once Sentinel would have said so, if a replica has just left and may be the new master."""
        if replicas < self._replicas:
            self._one_left_at = time.monotonic()
        self._replicas = replicas
        time.sleep(max(0, remaining := self._one_left_at + PROMOTION - time.monotonic()))
        return remaining > 0
