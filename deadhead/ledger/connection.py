"""The connection to Redis, the names of all keys, and the version of what they hold."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from deadhead.base.errors import InvalidInput, NewerFormat, Transient
from deadhead.base.text import without_credentials

FORMAT = 1
TIMEOUT = 10
_OutOfMemoryError = redis.OutOfMemoryError  # type: ignore[attr-defined]

if TYPE_CHECKING:  # The stubs are generic in the type of a reply, and the classes are not.
    Redis = redis.Redis[str]
    Pipeline = redis.client.Pipeline[str]
else:
    Redis, Pipeline = redis.Redis, redis.client.Pipeline


def key(*parts: str) -> str:
    return ":".join(("deadhead", *parts))


EVENTS = key("events")
DEAD_LETTERS = key("dead-letters")
AUDIT = key("audit")
CLAIMS = key("claims")
LANES = key("lanes")
RUNNING = key("running")


@dataclass(frozen=True)
class Setup:
    version: str
    append_only: bool
    eviction: str


@dataclass(frozen=True)
class Store:
    redis: Redis
    now: Callable[[], float]

    def check_format(self) -> None:
        found = self.redis.get(key("format"))
        if found is None:
            self.redis.set(key("format"), FORMAT, nx=True)
        elif found != str(FORMAT):
            raise NewerFormat(
                f"Redis holds data in format {found:.20}, and this version knows {FORMAT}: upgrade Deadhead"
            )

    def setup(self) -> Setup | None:
        """None if the server will not say. This asks INFO, because hosted services seldom allow CONFIG."""
        try:
            info = self.redis.info()
            return Setup(str(info["redis_version"]), bool(info["aof_enabled"]), info["maxmemory_policy"])
        except (redis.ResponseError, KeyError):
            return None

    def epoch(self) -> str:
        """Changes when Redis may have lost data: it was emptied, or it was restarted."""
        fresh = secrets.token_hex(8)
        contents = self.redis.set(key("epoch"), fresh, nx=True, get=True) or fresh
        try:
            return f"{contents} {self.redis.info('server').get('run_id')}"
        except redis.ResponseError:  # Some hosted services keep INFO to themselves.
            return str(contents)


def connect(url: str) -> Redis:
    try:
        return _Redis.from_url(  # type: ignore[call-overload, no-any-return]  # The stubs lack `protocol`.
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
    except (redis.ConnectionError, redis.TimeoutError, _OutOfMemoryError, redis.ReadOnlyError) as error:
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


class _Redis(Redis):
    """Raises our errors in place of the library's."""

    def execute_command(self, *args: Any, **options: Any) -> Any:
        with _classed(self.connection_pool):
            return super().execute_command(*args, **options)

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _Pipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)
