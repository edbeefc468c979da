"""How the Redis server itself is set up."""

from dataclasses import dataclass

import redis

from deadhead.ledger.store import Store


@dataclass(frozen=True)
class Setup:
    version: str
    append_only: bool
    eviction: str


def server_setup(store: Store) -> Setup | None:
    """None if the server will not say. This asks INFO, because hosted services seldom allow CONFIG."""
    try:
        info = store.redis.info()
        return Setup(str(info["redis_version"]), bool(info["aof_enabled"]), info["maxmemory_policy"])
    except (redis.ResponseError, KeyError):
        return None
