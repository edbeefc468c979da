"""JSON values that are kept under a name for a stated time."""

import hashlib
import math
from typing import Any

import orjson

from deadhead.base.errors import Permanent
from deadhead.base.times import DAY, format_duration
from deadhead.ledger.connection import Store, key

MANIFEST_LIFETIME = DAY


class BlobStore:
    def __init__(self, store: Store, topic: str) -> None:
        self._redis, self._topic = store.redis, topic

    def put(self, name: str, value: object, keep_for: float) -> None:
        self._redis.set(key(self._topic, name), orjson.dumps(value), ex=math.ceil(keep_for))

    def get(self, name: str) -> Any:
        """None if there is none."""
        raw = self._redis.get(key(self._topic, name))
        return None if raw is None else orjson.loads(raw)

    def names(self) -> set[str]:
        prefix = key(self._topic, "")
        return {each.removeprefix(prefix) for each in self._redis.scan_iter(f"{prefix}*", count=5000)}

    def drop(self, name: str) -> None:
        self._redis.delete(key(self._topic, name))


class Manifests:
    """The desired states that requests refer to, by digest, so that they travel in no event or task."""

    def __init__(self, store: Store) -> None:
        self._redis, self._blobs = store.redis, BlobStore(store, "manifests")

    def put(self, manifests: list[dict[str, Any]]) -> str:
        digest = hashlib.sha256(orjson.dumps(manifests, option=orjson.OPT_SORT_KEYS)).hexdigest()
        name = key("manifests", digest)  # A job may already keep them for longer.
        pipe = self._redis.pipeline().set(name, orjson.dumps(manifests), ex=MANIFEST_LIFETIME, nx=True)
        pipe.expire(name, MANIFEST_LIFETIME, gt=True).execute()
        return digest

    def get(self, digest: str) -> list[dict[str, Any]]:
        manifests: list[dict[str, Any]] | None = self._blobs.get(digest)
        if manifests is None:
            kept = format_duration(MANIFEST_LIFETIME)
            raise Permanent(f"the manifests {digest[:12]} are not stored (they wait {kept} for a job): send them again")
        return manifests


class Blobs:
    def __init__(self, store: Store) -> None:
        self.manifests = Manifests(store)
        self.approvals = BlobStore(store, "approval")
        """By the approved object's UID."""
        self.operations = BlobStore(store, "operation")
        """Deletions that another service is carrying out, by the object's UID."""
        self.backups = BlobStore(store, "backup")
        """By the deleted object's UID."""
        self.stuck = BlobStore(store, "stuck")
        """The UIDs of the objects that have been announced as stuck."""
        self.trees = BlobStore(store, "tree")
        """By `cluster/namespace/name`."""
