"""Stores the manifests of requests, encrypted, for as long as something needs them.

A sender has no backup key. It encrypts manifests for the public key that the workers have published, and so cannot
read any. Only on a Redis where no worker has ever had a key is there nothing to encrypt for. Manifests that hold a
Secret are then refused, and others are stored as they are.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from deadhead.base.encryption import HOW_TO_MAKE_A_KEY, Encrypted, encrypt_for_workers, keyring
from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.kube.secrets import SECRET_KINDS
from deadhead.ledger import keys
from deadhead.ledger.blobs import share_of_redis
from deadhead.ledger.lua import script
from deadhead.ledger.processes import Processes
from deadhead.ledger.store import Store

MANIFEST_MEGABYTES = 256
"""The most MiB that all stored manifests may take together."""
MANIFEST_LIFETIME = DAY
"""Seconds for which manifests wait for their sender, or for the retry of a dead letter."""
WORKER_START = 10
"""Seconds for which the sender of a Secret waits for a public key, as a worker may be starting just then."""


class Manifests:
    """The desired states that requests refer to by digest, so that they travel in no event or task.

    Senders store them, and the steps of `environment.*` and `snow.*` read them. They may hold Secrets, so they go as
    soon as nothing needs them. Four things can need them: a sender that has reserved them, an event on the stream, a
    job that has not ended, and a dead letter that can be retried. Whenever one of those ends, the manifests are
    released, which deletes them unless another remains. Their expiry covers a sender that dies.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._processes = Processes(store)
        self._put = script(store.redis, "capped_family", "put_manifests")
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
        plain = orjson.dumps(manifests)
        public_key = self._public_key_for(manifests)
        value = encrypt_for_workers(plain, public_key).model_dump_json().encode() if public_key else plain

        limit = share_of_redis(self._store, MANIFEST_MEGABYTES)
        size = max(len(plain), len(value))
        if not self._put(keys=[keys.MANIFESTS.of(digest)], args=[MANIFEST_LIFETIME, limit, size, value]):
            problem = f"stored manifests would pass their limit of {limit / 2**20:.0f} MiB; they go when their jobs end"
            raise Transient(problem, 60)
        return digest

    def get(self, digest: str) -> list[dict[str, Any]]:
        """Return the manifests. Raises Permanent if they are no longer stored, or if this process lacks their key."""
        description = f"the manifests {digest[:12]}"
        value = self._store.redis.get(keys.MANIFESTS.of(digest))
        if value is None:
            raise Permanent(f"{description} are not stored (they go when their jobs end): send them again")
        stored = orjson.loads(value)
        if isinstance(stored, list):
            return stored
        manifests: list[dict[str, Any]] = orjson.loads(keyring().decrypt_from_sender(Encrypted(**stored), description))
        return manifests

    def publish_key(self, public_key: str) -> bool:
        """Tell senders the regular workers' public key. Return True if they had another one, or none."""
        if self._store.redis.get(keys.MANIFEST_KEY) == public_key:
            return False
        self._store.redis.set(keys.MANIFEST_KEY, public_key)
        return True

    def release(self, digest: str) -> None:
        """Delete the manifests, unless something still needs them."""
        self._release(args=[digest])

    def _public_key_for(self, manifests: list[dict[str, Any]]) -> str:
        """Return the key for which to encrypt, or an empty string if there is none and no Secret needs one."""
        public_key = self._public_key()
        if public_key or not any(manifest.get("kind") in SECRET_KINDS for manifest in manifests):
            return public_key
        try:
            return wait_for(self._public_key, "a worker's key", WORKER_START)
        except Transient:
            problem = "the manifests hold a Secret, and no worker has a key to encrypt it with"
            raise Transient(f"{problem}: {HOW_TO_MAKE_A_KEY}", 60) from None

    def _public_key(self) -> str:
        """Return the public key of the worker that will read the manifests, or an empty string if none is known.

        Where no regular worker runs, a command starts a temporary one, which has the command's own key.
        """
        published = self._store.redis.get(keys.MANIFEST_KEY) or ""
        if self._processes.has_regular_worker():
            return published
        return keyring().public_key or published
