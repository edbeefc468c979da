"""JSON values that are kept under a name for a stated time: trees, policies and the like."""

import math
from typing import Any

import orjson

from deadhead.ledger import keys
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.keys import Key
from deadhead.ledger.store import Store


class BlobStore:
    """One family of keys, each with a JSON value and an expiry. Many parts of the ledger keep their data in one."""

    def __init__(self, store: Store, family: Key) -> None:
        self._redis = store.redis
        self._family = family

    def put(self, name: str, value: object, keep_for: float, pipe: Pipeline | None = None) -> None:
        """Store a value. With `pipe`, it is stored in that transaction."""
        commands = self._redis if pipe is None else pipe
        commands.set(self._family.of(name), orjson.dumps(value), ex=math.ceil(keep_for))

    def get(self, name: str) -> Any:
        """Return the value, or None if there is none."""
        raw = self._redis.get(self._family.of(name))
        return None if raw is None else orjson.loads(raw)

    def names(self) -> set[str]:
        """Return every name in the family. This scans all of Redis's keys."""
        prefix = self._family.of("")
        return {key.removeprefix(prefix) for key in self._redis.scan_iter(f"{prefix}*", count=5000)}

    def drop(self, *names: str, pipe: Pipeline | None = None) -> None:
        commands = self._redis if pipe is None else pipe
        commands.delete(*(self._family.of(name) for name in names))


def share_of_redis(store: Store, megabytes: int) -> int:
    """Return a limit in bytes: so many MiB, but at most a quarter of `maxmemory` if Redis has that setting."""
    limit = megabytes * 2**20
    quarter_of_redis = store.server().maxmemory // 4
    return min(limit, quarter_of_redis) if quarter_of_redis else limit


class Blobs:
    """The part of the ledger that has the larger values. A step finds it at `ctx.blobs`."""

    def __init__(self, store: Store) -> None:
        self.operations = BlobStore(store, keys.OPERATION)
        """Deletions that another service is carrying out, by the object's UID."""
        self.fleet = BlobStore(store, keys.FLEET)
        """The fleet's clusters, as a worker last saw them."""
        self.trees = BlobStore(store, keys.TREE)
        """The resource trees of KubeVela applications, by `cluster/namespace/name`."""
