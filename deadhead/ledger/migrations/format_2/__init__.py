"""Migrates format 1, which releases 0.1 and 0.2 wrote, to format 2.

Format 1 spread what it knew of an object over jobs and several other stores. Those are folded into object records.
Jobs get their kind and move to new keys, where no earlier release looks. Events, results, the audit log, backups,
trees, budgets, breakers and waiting notices stay as they are.

Each old entry is removed only after what it said has been stored anew, which `old_keys` sees to. `objects` builds the
object records, `jobs` converts the jobs, and the smaller stores are converted here.
"""

import hashlib
import re
from collections.abc import Callable

import orjson

from deadhead.ledger import Ledger, keys
from deadhead.ledger.lua import script
from deadhead.ledger.migrations.format_2.jobs import migrate_jobs
from deadhead.ledger.migrations.format_2.objects import migrate_objects
from deadhead.ledger.migrations.format_2.old_keys import CHUNK_SIZE, OldKeys, old
from deadhead.ledger.pauses import Pause
from deadhead.ledger.processes import SILENT_AFTER
from deadhead.ledger.queue.job import OPEN_LIFETIME, WATCHER

_HEARTBEAT_HASHES = ("workers", "processes", "watchers")
_TIMETABLE_PARAMS = '"params":{"due":true}'
_OBSOLETE_PATTERNS = ("upcoming-by*", "upcoming-seen:*", "due:*", "jobs:*", "line:*", "bell:*")
"""Format 1's indexes, which hold nothing that its other keys do not."""
_OBSOLETE_KEYS = (*_HEARTBEAT_HASHES, "running", "clocks", "rejection-reasons", "pause-ends")


def migrate(ledger: Ledger, before_each_chunk: Callable[[], None]) -> None:
    """Stop the earlier releases from writing, convert their data, and remove what is left of it."""
    fence_off = script(ledger.store.redis, "fence_off_format_1")
    fence_off()
    stored = OldKeys(ledger.store.redis, before_each_chunk)
    _migrate_pauses(ledger, stored)
    _migrate_event_scopes(ledger, stored)
    _migrate_requests(ledger, stored)
    _drop_timetable_events(ledger, before_each_chunk)
    # The records come first, because a job that only waits is dropped if its object has a record.
    migrate_objects(ledger, stored)
    migrate_jobs(ledger, stored)
    for pattern in _OBSOLETE_PATTERNS:
        stored.remove_all(pattern)
    ledger.store.redis.unlink(*map(old, _OBSOLETE_KEYS))


def take_in_stragglers(ledger: Ledger) -> None:
    """Migrate the jobs that a worker of an earlier release has recorded in its last second."""
    if ledger.store.redis.exists(old("lanes")):
        migrate_jobs(ledger, OldKeys(ledger.store.redis, before_each_chunk=lambda: None))


def an_earlier_release_is_alive(ledger: Ledger) -> bool:
    """Tell whether any process has recently written a heartbeat in format 1."""
    for name in _HEARTBEAT_HASHES:
        for heartbeat in ledger.store.redis.hvals(old(name)):
            seen_at = orjson.loads(heartbeat).get("seen", 0)
            if seen_at > ledger.store.now() - SILENT_AFTER:
                return True
    return False


def _migrate_pauses(ledger: Ledger, stored: OldKeys) -> None:
    """Convert the pauses. Format 1 had one for each cluster, and named its author only inside its reason."""
    redis = ledger.store.redis
    for chunk in stored.drain_hash("pauses-to-migrate"):
        for cluster, reason in chunk.items():
            author = re.match(r"paused by (\S+?):?(?: |$)", reason)
            pause = Pause(
                # The version is not random, so a repeated migration makes the same pause again.
                version=int(hashlib.sha256(cluster.encode()).hexdigest()[:7], 16),
                cluster=cluster,
                by=author[1] if author else "",
                reason=reason,
                since=ledger.store.now(),
                until=redis.zscore(old("pause-ends"), cluster),
            )
            redis.hset(keys.PAUSES, str(pause.version), pause.model_dump_json())


def _migrate_event_scopes(ledger: Ledger, stored: OldKeys) -> None:
    """Join each event's namespace to its action and cluster. Format 1 kept the two in separate keys."""
    redis = ledger.store.redis
    for chunk in stored.drain_strings("subject"):
        namespaces = redis.mget([old("subject-namespace", event_id) for event_id in chunk])
        pipe = redis.pipeline()
        for (event_id, action_and_cluster), stored_namespace in zip(chunk.items(), namespaces, strict=True):
            namespace = orjson.loads(stored_namespace) if stored_namespace else None
            scope = [*orjson.loads(action_and_cluster), namespace]
            pipe.set(keys.EVENT_SCOPE.of(event_id), orjson.dumps(scope), ex=OPEN_LIFETIME)
        pipe.execute()
    stored.remove_all("subject-namespace:*")


def _migrate_requests(ledger: Ledger, stored: OldKeys) -> None:
    """Store each target's newest request that was acted on. For some actions, release 0.1 kept only its number."""
    redis = ledger.store.redis
    for key in stored.scan("latest:*"):
        if number := redis.zscore(key, "started"):
            target = key.removeprefix(old("latest", ""))
            desired_state = orjson.dumps({"number": int(number), "digest": ""})
            redis.set(keys.DESIRED.of(target), desired_state, ex=2 * OPEN_LIFETIME, nx=True)


def _drop_timetable_events(ledger: Ledger, before_each_chunk: Callable[[], None]) -> None:
    """Take the events that only woke a timetable's job off the stream. Workers would make dead letters of them."""
    start = "-"
    while entries := ledger.store.redis.xrange(keys.EVENTS, start, count=CHUNK_SIZE):
        before_each_chunk()
        for entry_id, fields in entries:
            if fields.get("sender") == WATCHER and _TIMETABLE_PARAMS in fields.get("json", ""):
                ledger.stream.acknowledge(entry_id)
            start = f"({entry_id}"
