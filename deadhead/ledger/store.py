"""The connection to Redis, the names of all keys, and the version of what they hold."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.retry import Retry

from deadhead.errors import InvalidInput, NewerFormat, Transient
from deadhead.text import without_credentials

FORMAT = 1
TIMEOUT = 10

# redis-py types each reply as "a value or an awaitable", which no caller can use.
Commands = Any


def key(*parts: str) -> str:
    return ":".join(("deadhead", *parts))


EVENTS = key("events")
DEAD_LETTERS = key("dead-letters")
AUDIT = key("audit")
CLAIMS = key("claims")
LANES = key("lanes")
RUNNING = key("running")


@dataclass(frozen=True)
class Store:
    redis: Commands
    now: Callable[[], float]

    def check_format(self) -> None:
        found = self.redis.get(key("format"))
        if found is None:
            self.redis.set(key("format"), FORMAT, nx=True)
        elif found != str(FORMAT):
            raise NewerFormat(
                f"Redis holds data in format {found:.20}, and this version knows {FORMAT}: upgrade Deadhead"
            )

    def epoch(self) -> str:
        """Changes when Redis may have lost data: it was emptied, or it was restarted."""
        fresh = secrets.token_hex(8)
        contents = self.redis.set(key("epoch"), fresh, nx=True, get=True) or fresh
        try:
            return f"{contents} {self.redis.info('server').get('run_id')}"
        except redis.ResponseError:  # Some hosted services keep INFO to themselves.
            return str(contents)


def connect(url: str) -> redis.Redis:
    try:
        return _Redis.from_url(
            url,
            protocol=2,
            decode_responses=True,
            encoding_errors="surrogateescape",  # Anything at all can arrive on the stream.
            socket_timeout=TIMEOUT,
            socket_connect_timeout=5,
            max_connections=1000,
            retry=Retry(NoBackoff(), 1),
        )
    except ValueError:
        raise InvalidInput("DEADHEAD_REDIS_URL is not a redis://, rediss:// or unix:// URL") from None


@contextmanager
def _classed(pool: redis.ConnectionPool) -> Iterator[None]:
    try:
        yield
    except (redis.ConnectionError, redis.TimeoutError, redis.OutOfMemoryError, redis.ReadOnlyError) as error:
        options = pool.connection_kwargs
        where = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
        raise Transient(f"cannot use Redis at {where}: {without_credentials(str(error))}") from None


class _Pipeline(Pipeline):
    def execute(self, raise_on_error: bool = True) -> list[Any]:
        with _classed(self.connection_pool):
            return super().execute(raise_on_error)

    def immediate_execute_command(self, *args: Any, **options: Any) -> Any:
        with _classed(self.connection_pool):
            return super().immediate_execute_command(*args, **options)  # type: ignore[no-untyped-call]


class _Redis(redis.Redis):
    """Raises our errors in place of the library's."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        with _classed(self.connection_pool):
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _Pipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)
