"""JSON values that are kept under a name for a stated time."""

import hashlib
import math
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.times import DAY
from deadhead.ledger.store import DEAD_LETTERS, EVENTS, Store, key

MANIFEST_MEGABYTES = 256
MANIFEST_LIFETIME = DAY
"""How long manifests wait for their sender, or for the retry of a dead letter."""
QUEUED_MANIFEST_LIFETIME = 30 * DAY
"""How long they wait for a worker to read their event."""

# Redis expires a value without a word, so each has a time at which to check whether it is still there.
_PUT_WITHIN = """
local sizes, checks = KEYS[1], KEYS[2]
local now, lifetime, limit = tonumber(redis.call('TIME')[1]), tonumber(ARGV[1]), tonumber(ARGV[2])
for _, name in ipairs(redis.call('ZRANGEBYSCORE', checks, '-inf', now, 'LIMIT', 0, 1000)) do
  local left = redis.call('TTL', name)
  if left >= 0 then
    redis.call('ZADD', checks, now + math.min(left, 3600) + 1, name)
  else
    redis.call('HINCRBY', sizes, 'total', 0 - redis.call('HGET', sizes, name))
    redis.call('HDEL', sizes, name)
    redis.call('ZREM', checks, name)
  end
end
for at = 3, #KEYS do
  local blob, value = KEYS[at], ARGV[at]
  local growth = #value - (redis.call('HGET', sizes, blob) or 0)
  if growth > 0 and growth + (redis.call('HGET', sizes, 'total') or 0) > limit then return at - 3 end
  redis.call('SET', blob, value, 'EX', math.max(lifetime, redis.call('TTL', blob)))
  redis.call('HSET', sizes, blob, #value)
  redis.call('HINCRBY', sizes, 'total', growth)
  redis.call('ZADD', checks, now + lifetime + 1, blob)
end
return #KEYS - 2
"""

# One script decides and deletes, so no sender or job can come to need the manifests in between.
RELEASE_MANIFESTS = f"""
local function stream_mentions(stream, digest)
  local entries = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1000)
  while #entries > 0 do
    for _, entry in ipairs(entries) do
      for _, field in ipairs(entry[2]) do
        if string.find(field, digest, 1, true) then return true end
      end
    end
    entries = redis.call('XRANGE', stream, '(' .. entries[#entries][1], '+', 'COUNT', 1000)
  end
  return false
end

local function release_manifests(digest)
  local manifests = '{key("manifests", "")}' .. digest
  local jobs = '{key("manifest-users", "")}' .. digest
  local senders = '{key("manifest-senders", "")}' .. digest
  local sizes, checks = '{key("manifests-sizes")}', '{key("manifests-checks")}'
  if redis.call('EXISTS', manifests) == 0 then return end

  for _, job in ipairs(redis.call('ZRANGE', jobs, 0, -1)) do
    if redis.call('EXISTS', '{key("job", "")}' .. job) == 1 then return end
  end
  if stream_mentions('{EVENTS}', digest) then
    return redis.call('EXPIRE', manifests, {QUEUED_MANIFEST_LIFETIME})
  end
  local reserved = redis.call('ZCOUNT', senders, redis.call('TIME')[1], '+inf') > 0
  if reserved or stream_mentions('{DEAD_LETTERS}', digest) then
    return redis.call('EXPIRE', manifests, {MANIFEST_LIFETIME})
  end

  redis.call('DEL', manifests, jobs, senders)
  local size = redis.call('HGET', sizes, manifests)
  if size then redis.call('HINCRBY', sizes, 'total', '-' .. size) end
  redis.call('HDEL', sizes, manifests)
  redis.call('ZREM', checks, manifests)
end
"""


class BlobStore:
    def __init__(self, store: Store, topic: str) -> None:
        self._redis, self._topic = store.redis, topic

    def put(self, name: str, value: object, keep_for: float) -> None:
        self._redis.set(key(self._topic, name), orjson.dumps(value), ex=math.ceil(keep_for))

    def get(self, name: str) -> Any:
        """None if there is none."""
        raw = self._redis.get(key(self._topic, name))
        return None if raw is None else orjson.loads(raw)

    def has(self, name: str) -> bool:
        return bool(self._redis.exists(key(self._topic, name)))

    def names(self) -> set[str]:
        prefix = key(self._topic, "")
        return {each.removeprefix(prefix) for each in self._redis.scan_iter(f"{prefix}*", count=5000)}

    def drop(self, *names: str) -> None:
        self._redis.delete(*(key(self._topic, name) for name in names))


class Capped(BlobStore):
    """Its values together have a limit, which is at most a quarter of Redis's `maxmemory`."""

    def __init__(self, store: Store, topic: str) -> None:
        super().__init__(store, topic)
        self._store, self._put = store, store.redis.register_script(_PUT_WITHIN)

    def limit(self, megabytes: int) -> int:
        return min(megabytes * 2**20, self._store.server().maxmemory // 4 or 2**60)

    def put_within(self, megabytes: int, values: Mapping[str, object], keep_for: float) -> int:
        """How many of them fit, in their order. One that is there already lasts at least as long as it would have."""
        keys = [key(f"{self._topic}-sizes"), key(f"{self._topic}-checks"), *(key(self._topic, each) for each in values)]
        return int(self._put(keys, [math.ceil(keep_for), self.limit(megabytes), *map(orjson.dumps, values.values())]))


class Manifests:
    """The desired states that requests refer to by digest, so that they travel in no event or task.

    Senders store them, and the steps of `environment.*` and `snow.*` read them. They may hold Secrets, so they go as
    soon as nothing needs them. Four things can need them: a sender that has reserved them, an event on the stream, a
    job that has not ended, and a dead letter that can be retried. Whenever one of those ends, the manifests are
    released, which deletes them unless another remains. Their expiry covers a sender that dies.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._blobs = Capped(store, "manifests")
        self._release = store.redis.register_script(f"{RELEASE_MANIFESTS} release_manifests(ARGV[1])")

    @staticmethod
    def digest(manifests: list[dict[str, Any]]) -> str:
        return hashlib.sha256(orjson.dumps(manifests, option=orjson.OPT_SORT_KEYS)).hexdigest()

    @contextmanager
    def reserved(self, manifests: list[dict[str, Any]]) -> Iterator[str]:
        """Store the manifests, and yield their digest. Send every event that refers to it inside the block."""
        digest = self.digest(manifests)
        senders = key("manifest-senders", digest)
        sender = secrets.token_hex(8)
        reservation = self._store.redis.pipeline()
        reservation.zadd(senders, {sender: self._store.now() + MANIFEST_LIFETIME})
        reservation.expire(senders, MANIFEST_LIFETIME)
        reservation.execute()
        try:
            yield self.put(manifests)
        finally:
            with suppress(DeadheadError):  # The event may have been sent, and the reservation runs out by itself.
                self._store.redis.zrem(senders, sender)
                self.release(digest)

    def put(self, manifests: list[dict[str, Any]]) -> str:
        """Store the manifests without reserving them, and return their digest."""
        self._store.require_room()
        digest = self.digest(manifests)
        if not self._blobs.put_within(MANIFEST_MEGABYTES, {digest: manifests}, MANIFEST_LIFETIME):
            limit = self._blobs.limit(MANIFEST_MEGABYTES) / 2**20
            raise Transient(
                f"stored manifests would pass their limit of {limit:.0f} MiB; they go when their jobs end", 60
            )
        return digest

    def get(self, digest: str) -> list[dict[str, Any]]:
        manifests: list[dict[str, Any]] | None = self._blobs.get(digest)
        if manifests is None:
            raise Permanent(
                f"the manifests {digest[:12]} are not stored (they go when their jobs end): send them again"
            )
        return manifests

    def release(self, digest: str) -> None:
        """Delete the manifests, unless something still needs them."""
        self._release(args=[digest])


class Blobs:
    def __init__(self, store: Store) -> None:
        self.manifests = Manifests(store)
        self.approvals = BlobStore(store, "approval")
        """By the approved object's UID."""
        self.operations = BlobStore(store, "operation")
        """Deletions that another service is carrying out, by the object's UID."""
        self.backups = Capped(store, "backup")
        """By the deleted object's UID."""
        self.stuck = BlobStore(store, "stuck")
        """The UIDs of the objects that have been announced as stuck."""
        self.asked = BlobStore(store, "approval-asked")
        """What an approver is asked about each UID, and whether that has been announced."""
        self.announced = BlobStore(store, "announced")
        """The time of deletion that the last warning about each UID named. It is kept until that time."""
        self.fleet = BlobStore(store, "fleet")
        """Its clusters, as a worker last saw them."""
        self.trees = BlobStore(store, "tree")
        """By `cluster/namespace/name`."""
