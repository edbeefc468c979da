"""Migrates format 1, which releases 0.1 and 0.2 wrote, to format 2.

Format 1 spread what it knew of an object over jobs and several other stores. Those are folded into object records.
Jobs get their kind and move to new keys, where no earlier release looks. Events, results, the audit log, backups,
trees, budgets, breakers and waiting notices stay as they are.

Each old entry is removed only after what it said has been stored anew.
"""

import hashlib
import re
from collections.abc import Callable

import orjson

from deadhead.ledger import Ledger, keys
from deadhead.ledger.lua import script
from deadhead.ledger.migrations.format_2.jobs import migrate_jobs
from deadhead.ledger.migrations.format_2.objects import migrate_objects
from deadhead.ledger.migrations.format_2.old_keys import OldKeys, old
from deadhead.ledger.pauses import Pause
from deadhead.ledger.processes import SILENT_AFTER
from deadhead.ledger.queue.storage import LIFETIME

_HEARTBEATS = "workers", "processes", "watchers"
_INDEXES = "upcoming-by*", "upcoming-seen:*", "due:*", "jobs:*", "line:*", "bell:*"


def migrate(ledger: Ledger, before_each_share: Callable[[], None]) -> None:
    script(ledger.store.redis, "fence_off_format_1")()
    stored = OldKeys(ledger.store.redis, before_each_share)
    _migrate_pauses(ledger, stored)
    _migrate_event_scopes(ledger, stored)
    _migrate_requests(ledger, stored)
    migrate_objects(ledger, stored)
    migrate_jobs(ledger, stored)
    for pattern in _INDEXES:
        stored.remove_all(pattern)
    ledger.store.redis.unlink(*map(old, (*_HEARTBEATS, "running", "clocks", "rejection-reasons", "pause-ends")))


def take_in_stragglers(ledger: Ledger) -> None:
    """Migrate the jobs that a worker of an earlier release has recorded in its last second."""
    if ledger.store.redis.exists(old("lanes")):
        migrate_jobs(ledger, OldKeys(ledger.store.redis, lambda: None))


def an_earlier_release_is_alive(ledger: Ledger) -> bool:
    heartbeats = (beat for name in _HEARTBEATS for beat in ledger.store.redis.hvals(old(name)))
    return any(orjson.loads(beat).get("seen", 0) > ledger.store.now() - SILENT_AFTER for beat in heartbeats)


def _migrate_pauses(ledger: Ledger, stored: OldKeys) -> None:
    """Format 1 had one pause for each cluster, and knew of its author only by its words."""
    redis = ledger.store.redis
    for share in stored.drain_hash("pauses-to-migrate"):
        for cluster, reason in share.items():
            author = re.match(r"paused by (\S+?):?(?: |$)", reason)
            pause = Pause(
                version=int(hashlib.sha256(cluster.encode()).hexdigest()[:7], 16),
                cluster=cluster,
                by=author[1] if author else "",
                reason=reason,
                since=ledger.store.now(),
                until=redis.zscore(old("pause-ends"), cluster),
            )
            redis.hset(keys.PAUSES, str(pause.version), pause.model_dump_json())


def _migrate_event_scopes(ledger: Ledger, stored: OldKeys) -> None:
    """Format 1 kept the namespace of an event apart from its action and cluster."""
    redis = ledger.store.redis
    for share in stored.drain_strings("subject"):
        namespaces = redis.mget([old("subject-namespace", event_id) for event_id in share])
        pipe = redis.pipeline()
        for (event_id, scope), namespace in zip(share.items(), namespaces, strict=True):
            whole = [*orjson.loads(scope), namespace and orjson.loads(namespace)]
            pipe.set(keys.EVENT_SCOPE.of(event_id), orjson.dumps(whole), ex=LIFETIME)
        pipe.execute()
    stored.remove_all("subject-namespace:*")


def _migrate_requests(ledger: Ledger, stored: OldKeys) -> None:
    """For some actions, release 0.1 kept only the number of the newest request that was acted on."""
    redis = ledger.store.redis
    for names in stored.names("latest:*"):
        for name in names:
            if number := redis.zscore(name, "started"):
                desired = keys.DESIRED.of(name.removeprefix(old("latest", "")))
                redis.set(desired, orjson.dumps({"number": int(number), "digest": ""}), ex=2 * LIFETIME, nx=True)
