"""JSON values that are kept under a name for a stated time: backups, manifests, trees and the like."""

import hashlib
import math
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.keys import Key
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store

MANIFEST_MEGABYTES = 256
"""The most MiB that all stored manifests may take together."""
MANIFEST_LIFETIME = DAY
"""Seconds for which manifests wait for their sender, or for the retry of a dead letter."""


class BlobStore:
    """One family of keys, each with a JSON value and an expiry. Many parts of the ledger keep their data in one."""

    def __init__(self, store: Store, family: Key) -> None:
        self._redis = store.redis
        self._family = family

    def put(self, name: str, value: object, keep_for: float) -> None:
        self._redis.set(self._family.of(name), orjson.dumps(value), ex=math.ceil(keep_for))

    def get(self, name: str) -> Any:
        """Return the value, or None if there is none."""
        raw = self._redis.get(self._family.of(name))
        return None if raw is None else orjson.loads(raw)

    def has(self, name: str) -> bool:
        return bool(self._redis.exists(self._family.of(name)))

    def names(self) -> set[str]:
        """Return every name in the family. This scans all of Redis's keys."""
        prefix = self._family.of("")
        return {key.removeprefix(prefix) for key in self._redis.scan_iter(f"{prefix}*", count=5000)}

    def drop(self, *names: str) -> None:
        self._redis.delete(*(self._family.of(name) for name in names))


class CappedBlobStore(BlobStore):
    """A family whose values together have a limit on their size, so that backups or manifests cannot fill Redis.

    `sizes` and `checks` are the keys in which lua/put_within_limit.lua keeps its accounts.
    """

    def __init__(self, store: Store, family: Key, sizes: Key, checks: Key) -> None:
        super().__init__(store, family)
        self._store = store
        self._accounts = [sizes, checks]
        self._put = script(store.redis, "put_within_limit")

    def limit(self, megabytes: int) -> int:
        """Return the limit in bytes: so many MiB, but at most a quarter of `maxmemory` if Redis has that setting."""
        limit = megabytes * 2**20
        quarter_of_redis = self._store.server().maxmemory // 4
        return min(limit, quarter_of_redis) if quarter_of_redis else limit

    def put_within(self, megabytes: int, values: Mapping[str, object], keep_for: float) -> int:
        """Store the values in their order for as long as they fit within the limit. Return how many were stored.

        A value that is there already lasts at least as long as it would have.
        """
        stored_count = self._put(
            keys=[*self._accounts, *map(self._family.of, values)],
            args=[math.ceil(keep_for), self.limit(megabytes), *map(orjson.dumps, values.values())],
        )
        return int(stored_count)


class Manifests:
    """The desired states that requests refer to by digest, so that they travel in no event or task.

    Senders store them, and the steps of `environment.*` and `snow.*` read them. They may hold Secrets, so they go as
    soon as nothing needs them. Four things can need them: a sender that has reserved them, an event on the stream, a
    job that has not ended, and a dead letter that can be retried. Whenever one of those ends, the manifests are
    released, which deletes them unless another remains. Their expiry covers a sender that dies.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._blobs = CappedBlobStore(store, keys.MANIFESTS, keys.MANIFEST_SIZES, keys.MANIFEST_CHECKS)
        self._release = script(store.redis, "manifests", "release_manifests")

    @staticmethod
    def digest(manifests: list[dict[str, Any]]) -> str:
        return hashlib.sha256(orjson.dumps(manifests, option=orjson.OPT_SORT_KEYS)).hexdigest()

    @contextmanager
    def reserved(self, manifests: list[dict[str, Any]]) -> Iterator[str]:
        """Store the manifests, and yield their digest. Send every event that refers to it inside the block."""
        digest = self.digest(manifests)
        senders = keys.MANIFEST_SENDERS.of(digest)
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
        """Return the manifests. Raises Permanent if they are no longer stored."""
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
    """The part of the ledger that has the larger values. A step finds it at `ctx.blobs`."""

    def __init__(self, store: Store) -> None:
        self.manifests = Manifests(store)
        self.operations = BlobStore(store, keys.OPERATION)
        """Deletions that another service is carrying out, by the object's UID."""
        self.backups = CappedBlobStore(store, keys.BACKUP, keys.BACKUP_SIZES, keys.BACKUP_CHECKS)
        """The backups, by the deleted object's UID."""
        self.fleet = BlobStore(store, keys.FLEET)
        """The fleet's clusters, as a worker last saw them."""
        self.trees = BlobStore(store, keys.TREE)
        """The resource trees of KubeVela applications, by `cluster/namespace/name`."""
