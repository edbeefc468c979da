"""Helps tests to store backups as an earlier release did, and to look for text in all that Redis holds."""

import orjson

from deadhead.base.times import HOUR
from deadhead.ledger import keys


def store_clear_backup(ledger, uid, manifest, **fields):
    """Store a backup as releases 0.1 and 0.2 did: unencrypted, with any `contents` inside."""
    backup = {"cluster": "default", "action": "environment.prune", "managedFields": [], "manifest": manifest}
    ledger.store.redis.set(keys.BACKUP.of(uid), orjson.dumps(backup | fields), ex=HOUR)


def all_in_redis(ledger):
    """Return every key in Redis with its value."""
    redis = ledger.store.redis
    read_by_type = {
        "string": redis.get,
        "hash": redis.hgetall,
        "set": redis.smembers,
        "stream": redis.xrange,
        "list": lambda key: redis.lrange(key, 0, -1),
        "zset": lambda key: redis.zrange(key, 0, -1),
        "none": lambda _key: "",  # The key has just gone.
    }
    return {key: read_by_type[redis.type(key)](key) for key in redis.scan_iter()}


def redis_mentions(ledger, text):
    """Tell whether any value in Redis has the text."""
    return any(text in str(value) for value in all_in_redis(ledger).values())


def saved_object(ledger, uid):
    """Return the object with that UID as its backup has it."""
    return ledger.backups.get(uid).objects()[uid]
