"""One Redis: its clock, how it is set up and how full it is, and the version of their data."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

import redis
from pydantic import AliasChoices, BaseModel, Field

from deadhead.base.clocks import RemoteClock
from deadhead.base.errors import InvalidInput, NewerFormat, OlderFormat, Transient
from deadhead.ledger import keys
from deadhead.ledger.connection import Redis

FORMAT = 2
OLDEST_REDIS = 7
FRESH_FOR = 1
TIGHT, FULL = 0.7, 0.9
"""The shares of `maxmemory` at which intake slows down, and at which senders are turned away."""
_OLDER_FORMATS = {name for number in range(1, FORMAT) for name in (str(number), f"{number} to {number + 1}")}
"""A migration that is under way is named by both of its formats."""
_NO_CLUSTER = "Redis Cluster is not supported, as one script reads many keys: use a single Redis, or Sentinel"


class Server(BaseModel):
    """From INFO, because hosted services seldom allow CONFIG. One that will not say has no version."""

    version: str = Field(default="", alias="redis_version", coerce_numbers_to_str=True)
    mode: str = Field(default="standalone", validation_alias=AliasChoices("redis_mode", "server_mode"))
    run_id: str = Field(default="", coerce_numbers_to_str=True)
    append_only: bool = Field(default=False, alias="aof_enabled")
    maxmemory_policy: str = ""
    maxmemory: int = 0
    used_memory: int = 0
    mem_not_counted_for_evict: int = 0
    replicas: int = Field(default=0, alias="connected_slaves")

    @property
    def used(self) -> int:
        return self.used_memory - self.mem_not_counted_for_evict

    @property
    def fullness(self) -> float:
        return self.used / self.maxmemory if self.maxmemory else 0


class Store:
    def __init__(self, client: Redis, clock: Callable[[], float] | None = None) -> None:
        self.redis, self.now = client, clock or self._redis_time
        self._clock, self._server = RemoteClock(), Server()
        self._clock_read = self._server_read = -math.inf

    def server(self, *, fresh: bool = False) -> Server:
        if fresh or time.monotonic() - self._server_read > FRESH_FOR:
            with suppress(redis.ResponseError):
                self._server = Server.model_validate(self.redis.info())
            self._server_read = time.monotonic()
        return self._server

    def skew(self) -> float:
        """How far this host's clock is ahead of Redis's."""
        return time.time() - self.now()

    def require_room(self) -> None:
        """For senders. Workers need the rest of the memory to finish what they have."""
        if (fullness := self.server().fullness) >= FULL:
            raise Transient(f"Redis is {fullness:.0%} full, and takes no new work until some has drained", 10)

    def check_server(self) -> None:
        try:
            server = self.server(fresh=True)
            if server.mode == "cluster":
                raise InvalidInput(_NO_CLUSTER)
            if server.mode == "sentinel":
                raise InvalidInput(
                    "DEADHEAD_REDIS_URL names a Sentinel: write it as sentinel://HOST:26379/0?master=NAME"
                )
            if server.version and int(server.version.partition(".")[0]) < OLDEST_REDIS:
                raise InvalidInput(f"Redis {server.version} is too old: upgrade to {OLDEST_REDIS} or later")
            self.redis.get(keys.FORMAT)  # A Redis Cluster that hides its mode refuses this.
        except redis.ResponseError as error:
            raise InvalidInput(_NO_CLUSTER if "cluster" in str(error).lower() else f"Redis says: {error}") from None

    def check_format(self) -> None:
        """Raise an error unless the stored data is in this version's format. An empty Redis is given that format."""
        found = self.redis.get(keys.FORMAT)
        if found is None:
            found = self.redis.set(keys.FORMAT, FORMAT, nx=True, get=True) or str(FORMAT)  # type: ignore[assignment]
        if found == str(FORMAT):
            return
        if found in _OLDER_FORMATS:
            raise OlderFormat("Redis holds the data of an earlier release, which this version's first worker migrates")
        raise NewerFormat(f"Redis holds data in format {found:.20}, and this version knows {FORMAT}: upgrade Deadhead")

    def _redis_time(self) -> float:
        known = self._clock.now()
        if known is None or time.monotonic() - self._clock_read > FRESH_FOR:
            self._clock_read = time.monotonic()
            try:
                seconds, microseconds = self.redis.time()
                self._clock.observe(seconds + microseconds / 1e6)
            except Transient:
                if known is None:
                    raise
        return self._clock.now() or 0
