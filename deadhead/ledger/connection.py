"""Reaches Redis, directly or through Sentinel, and keeps a client working when Redis is demoted or full."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.text import without_credentials

if TYPE_CHECKING:  # The stubs are generic in the type of a reply, and the classes are not.
    Redis = redis.Redis[str]
    Pipeline = redis.client.Pipeline[str]
else:
    Redis, Pipeline = redis.Redis, redis.client.Pipeline

_OutOfMemory = redis.OutOfMemoryError  # type: ignore[attr-defined]
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "encoding_errors": "surrogateescape",  # Anything at all can arrive on the stream.
    "socket_timeout": 10,
    "socket_connect_timeout": 5,
    "max_connections": 1000,
    "retry": Retry(NoBackoff(), 1),
}
_ALLOW_OOM = "#!lua flags=allow-oom\n"
# Each command is its length and its words.
_EACH = """
local replies, at = {}, 1
while at <= #ARGV do
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
  at = at + ARGV[at] + 1
end
return replies
"""


@dataclass(frozen=True)
class SentinelGroup:
    """`sentinel://:PASSWORD@HOST:26379,HOST:26379/0?master=NAME`. `ssl=true` or any `ssl_` option switches on TLS."""

    addresses: list[tuple[str, int]]
    master: str
    sentinel_password: str | None
    options: dict[str, Any]
    """For the connection to the master."""

    @staticmethod
    def parse(url: str) -> "SentinelGroup | None":
        if (parts := urlsplit(url.replace("[", "%5B").replace("]", "%5D"))).scheme != "sentinel":
            return None
        login, _, hosts = parts.netloc.rpartition("@")
        places = [urlsplit(f"//{unquote(each)}") for each in hosts.split(",")]
        options = parse_url(f"redis://{login}@sentinel{parts.path}?{parts.query}")
        if not (master := options.pop("master", "")) or not all(each.hostname for each in places):
            raise InvalidInput(
                "DEADHEAD_REDIS_URL must name the sentinels and their master: //HOST:26379/0?master=NAME"
            )
        del options["host"]
        if options.pop("ssl", "").lower() in ("true", "1") or any(name.startswith("ssl_") for name in options):
            options["ssl"] = True
        password = options.pop("sentinel_password", options.get("password"))
        return SentinelGroup([(each.hostname or "", each.port or 26379) for each in places], master, password, options)

    @property
    def tls(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name.startswith("ssl")}

    def sentinels(self) -> Sentinel:
        """They may or may not ask for the password, so each is tried both ways."""
        bare = self.tls | {"protocol": 2, "socket_timeout": 2, "socket_connect_timeout": 2}
        group = Sentinel(self.addresses, sentinel_kwargs=bare | {"password": self.sentinel_password})
        group.sentinels += Sentinel(self.addresses, sentinel_kwargs=bare).sentinels if self.sentinel_password else []
        return group


def connect(url: str) -> Redis:
    try:
        if group := SentinelGroup.parse(url):
            pool: Any = SentinelConnectionPool(group.master, group.sentinels(), **_OPTIONS | group.options)
        else:
            pool = redis.ConnectionPool.from_url(url, **_OPTIONS)
    except InvalidInput:
        raise
    except ValueError:
        raise InvalidInput("DEADHEAD_REDIS_URL is not a redis://, rediss://, unix:// or sentinel:// URL") from None
    pool.connection_class = reconnecting(pool.connection_class)
    client = _Classing(connection_pool=pool)
    client.auto_close_connection_pool = True  # type: ignore[attr-defined]
    return client


def follow_master(client: Redis) -> None:
    """An old master answers for some seconds after Sentinel has replaced it. This drops the connections to it."""
    if isinstance(pool := client.connection_pool, SentinelConnectionPool):
        with _classed(pool):
            pool.get_master_address()


def reconnecting(base: Any) -> Any:
    """A connection class that hangs up on a server that has become a replica: its name may lead elsewhere by now."""

    class Connection(base):  # type: ignore[misc]
        def read_response(self, *args: Any, **options: Any) -> Any:
            try:
                return super().read_response(*args, **options)
            except redis.ResponseError as error:
                if isinstance(error, redis.ReadOnlyError) or re.search(
                    "instance state changed|MASTER is down", str(error)
                ):
                    self.disconnect()
                    raise redis.ConnectionError("it has become a read-only replica") from None
                raise

    return Connection


class Overcommitting(Redis):
    """Repeats a command that `maxmemory` has refused, in a script that may pass the limit.

    Finishing work frees memory, but takes some first, and so does a pause. It is intake that keeps to the limit.
    """

    _scripts: ClassVar[dict[str, str]] = {}

    def register_script(self, script: Any) -> Any:
        registered: Any = super().register_script(script)
        self._scripts[registered.sha] = script
        return registered

    def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*args, **options)
        except _OutOfMemory:
            if args[0] not in ("EVAL", "EVALSHA"):
                return self.despite_limit([(args, options)])[0]
            return super().execute_command("EVAL", _ALLOW_OOM + self._scripts.get(args[1], args[1]), *args[2:])

    def despite_limit(self, commands: Sequence[tuple[Any, Any]]) -> list[Any]:
        spelled = [(*args[0].split(), *args[1:]) for args, _ in commands]
        replies = super().execute_command(
            "EVAL", _ALLOW_OOM + _EACH, 0, *(word for each in spelled for word in (len(each), *each))
        )
        return [
            self.response_callbacks[args[0]](reply, **options) if args[0] in self.response_callbacks else reply
            for (args, options), reply in zip(commands, replies, strict=True)
        ]

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _Pipeline(self, transaction)

    def classed(self) -> AbstractContextManager[None]:
        return nullcontext()


class _Pipeline(Pipeline):
    def __init__(self, client: Overcommitting, transaction: bool) -> None:
        super().__init__(client.connection_pool, client.response_callbacks, transaction, None)
        self._client = client

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        commands = list(self.command_stack)
        with self._client.classed():
            try:
                return super().execute(raise_on_error)
            except _OutOfMemory:  # Only a transaction holds writes, and none of it has run.
                return self._client.despite_limit(commands)


class _Classing(Overcommitting):
    """Raises our errors in place of the library's."""

    def classed(self) -> AbstractContextManager[None]:
        return _classed(self.connection_pool)

    def execute_command(self, *args: Any, **options: Any) -> Any:
        with self.classed():
            return super().execute_command(*args, **options)


@contextmanager
def _classed(pool: redis.ConnectionPool) -> Iterator[None]:
    try:
        yield
    except (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError) as error:
        options, words = pool.connection_kwargs, without_credentials(str(error))
        where = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
        if isinstance(pool, SentinelConnectionPool):  # Its words list each sentinel's settings, the password too.
            where = f"Sentinel's master {pool.service_name}"
            causes = dict.fromkeys(re.findall(r"Error: (.*?)(?=, <|$)", str(error)))
            words = "; ".join(["no sentinel names it", *causes]) if "No master found" in words else words
        raise Transient(f"cannot use Redis at {where}: {words}") from None
