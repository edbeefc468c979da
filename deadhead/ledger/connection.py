"""Builds the Redis client. It is redis-py's client, with four additions.

- `SentinelGroup` reads a `sentinel://` URL, for which redis-py has no parser.
- `reconnecting` makes a connection hang up on a server that has been demoted to a replica.
- `Overcommitting` gets commands through a Redis that has reached `maxmemory`.
- `_LedgerClient` raises an `Outage` for a Redis that cannot be used, with no password in the message.

Celery's broker connection uses the first three as well, in `workers/engine/compat.py`.
"""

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

from deadhead.base.errors import InvalidInput
from deadhead.base.text import without_credentials
from deadhead.ledger.outages import REPLICA, cause_of, passing_refusal

# The type stubs are generic in the type of a reply, and the real classes are not.
if TYPE_CHECKING:
    Redis = redis.Redis[str]
    Pipeline = redis.client.Pipeline[str]
else:
    Redis = redis.Redis
    Pipeline = redis.client.Pipeline

_OutOfMemory = redis.OutOfMemoryError  # type: ignore[attr-defined]
_SENTINEL_PORT = 26379
_CONNECTION_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "encoding_errors": "surrogateescape",  # Any bytes at all can arrive on the stream.
    "socket_timeout": 10,
    "socket_connect_timeout": 5,
    "max_connections": 1000,
    # One retry replaces a connection that has gone stale. It also repeats a command whose reply was lost.
    "retry": Retry(NoBackoff(), 1),
}

_ALLOW_OOM = "#!lua flags=allow-oom\n"
"""The first line of a script that Redis runs even when it is over `maxmemory`."""
_RUN_COMMANDS = """
local replies, at = {}, 1
while at <= #ARGV do
  local length = ARGV[at]
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, at + length))
  at = at + length + 1
end
return replies
"""
"""A script that runs any commands. In its arguments, each command is the number of its words and then those words."""


@contextmanager
def _refusing_a_malformed_url() -> Iterator[None]:
    """Replace the error of a URL's parser, whose own message may quote a part of the password."""
    try:
        yield
    except InvalidInput:
        raise
    except ValueError:
        raise InvalidInput("DEADHEAD_REDIS_URL is not a redis://, rediss://, unix:// or sentinel:// URL") from None


@dataclass(frozen=True)
class SentinelGroup:
    """What a Sentinel URL says. The ledger's client and Celery's broker are both set up from it.

    The URL is `sentinel://:PASSWORD@HOST:26379,HOST:26379/0?master=NAME`. `ssl=true` or any `ssl_` option switches on
    TLS, for the sentinels and the master alike.
    """

    addresses: list[tuple[str, int]]
    """The host and port of each sentinel."""
    master: str
    """The name under which the sentinels know the master."""
    sentinel_username: str | None
    """The sentinels' ACL user. Without one, the login is that of their default user."""
    sentinel_password: str | None
    """The URL's `sentinel_password`, or else the master's password."""
    options: dict[str, Any]
    """redis-py's options for the connection to the master."""

    @staticmethod
    @_refusing_a_malformed_url()
    def parse(url: str) -> "SentinelGroup | None":
        """Read a Sentinel URL. Return None for a URL with any other scheme."""
        # urlsplit refuses a list of hosts that has an IPv6 address in brackets, so those are hidden for now.
        parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
        if parts.scheme != "sentinel":
            return None
        login, _, hosts = parts.netloc.rpartition("@")
        sentinels = [urlsplit(f"//{unquote(host)}") for host in hosts.split(",")]

        # redis-py parses the login, the database and the options, once the URL has a single stand-in host.
        options = parse_url(f"redis://{login}@sentinel{parts.path}?{parts.query}")
        master = options.pop("master", "")
        if not master or not all(sentinel.hostname for sentinel in sentinels):
            raise InvalidInput(
                "DEADHEAD_REDIS_URL must name the sentinels and their master: //HOST:26379/0?master=NAME"
            )
        del options["host"]
        asks_for_tls = options.pop("ssl", "").lower() in ("true", "1")
        if asks_for_tls or any(name.startswith("ssl_") for name in options):
            options["ssl"] = True

        sentinel_username = options.pop("sentinel_username", None)
        sentinel_password = options.pop("sentinel_password", options.get("password"))
        addresses = [(sentinel.hostname or "", sentinel.port or _SENTINEL_PORT) for sentinel in sentinels]
        return SentinelGroup(addresses, master, sentinel_username, sentinel_password, options)

    @property
    def tls(self) -> dict[str, Any]:
        """The options that are about TLS. It is empty if TLS is off."""
        return {name: value for name, value in self.options.items() if name.startswith("ssl")}

    @property
    def sentinel_login(self) -> dict[str, str | None]:
        """redis-py's options for logging in to a sentinel."""
        return {"username": self.sentinel_username, "password": self.sentinel_password}

    def sentinels(self) -> Sentinel:
        """Return redis-py's client for the sentinels. If there is a password, it lists each sentinel twice.

        Some groups protect the sentinels with the servers' password, and others leave the sentinels open. The URL is
        the same for both. No single setting suits both either, because a sentinel that has no password refuses a
        client that sends one.

        So each sentinel is listed with the password, and again without it. redis-py goes down the list until one entry
        answers, and moves that entry to the front. The wrong guess therefore costs a few refused logins, once.
        """
        options = self.tls | {"protocol": 2, "socket_timeout": 2, "socket_connect_timeout": 2}
        client = Sentinel(self.addresses, sentinel_kwargs=options | self.sentinel_login)
        if self.sentinel_password:
            without_password = Sentinel(self.addresses, sentinel_kwargs=options)
            client.sentinels += without_password.sentinels
        return client


def connect(url: str) -> Redis:
    """Make the client for a Redis URL. No connection is opened before the first command."""
    with _refusing_a_malformed_url():
        if group := SentinelGroup.parse(url):
            pool: Any = SentinelConnectionPool(group.master, group.sentinels(), **_CONNECTION_OPTIONS | group.options)
        else:
            pool = redis.ConnectionPool.from_url(url, **_CONNECTION_OPTIONS)
    _refuse_unknown_options(pool)
    pool.connection_class = reconnecting(pool.connection_class)
    client = _LedgerClient(connection_pool=pool)
    client.auto_close_connection_pool = True  # type: ignore[attr-defined]
    return client


def _refuse_unknown_options(pool: redis.ConnectionPool) -> None:
    """Refuse a URL with an option that redis-py does not know. It would otherwise fail only at the first command."""
    try:
        pool.connection_class(**pool.connection_kwargs)
    except TypeError as error:
        unknown = re.search(r"unexpected keyword argument ('\w+')", str(error))
        option = f"the option {unknown[1]}" if unknown else "an option"
        raise InvalidInput(f"DEADHEAD_REDIS_URL has {option}, which a URL of its scheme does not take") from None


def follow_master(client: Redis) -> None:
    """Ask the sentinels for the master, which drops the connections to a former one. Without Sentinel, do nothing.

    An old master goes on answering for some seconds after Sentinel has replaced it, so no error would show the change.
    """
    pool = client.connection_pool
    if isinstance(pool, SentinelConnectionPool):
        with _raising_outages(pool):
            pool.get_master_address()


def reconnecting(base: Any, *, on_any_refusal: bool = False) -> Any:
    """Extend a connection class so that it hangs up on a server that has become a replica.

    The server's host name may lead to the new master by now, and only a new connection finds that out.

    With `on_any_refusal`, it also hangs up on a server that refuses commands for a while. That is for Celery, which
    knows how to wait only for a connection.
    """

    class Connection(base):  # type: ignore[misc]
        """The client's pool makes these in place of `base`."""

        def read_response(self, *args: Any, **options: Any) -> Any:
            try:
                return super().read_response(*args, **options)
            except redis.ResponseError as error:
                cause = passing_refusal(error)
                if cause and (on_any_refusal or cause is REPLICA):
                    self.disconnect()
                    raise redis.ConnectionError(cause.words) from None
                raise

    return Connection


class Overcommitting(Redis):
    """A client that gets its commands through when Redis has reached `maxmemory`. The ledger and Celery both use it.

    A full Redis refuses every command that might take more memory. That would be a deadlock: only finishing jobs frees
    memory, and finishing a job takes a little first. A person could not even pause. So it is the senders and intake
    that keep to the limit, well before it is reached (see `store.TIGHT`), and the work that is in Redis may pass it.

    Redis has no way to exempt a connection from the limit. It exempts only a script that has the flag `allow-oom`.
    So when a command is refused, this client sends it once more inside such a script. A refused command has written
    nothing, so nothing is done twice. That holds for a script too, as Redis stops one only at its first write.

    The fallback lives in the client because Celery's transport sends commands of its own, which no script of the
    ledger could cover. While Redis has room, every command is sent as it is.
    """

    _script_sources: ClassVar[dict[str, str]] = {}
    """The source of each registered script by its SHA-1, which is all that a refused EVALSHA names."""

    def register_script(self, script: Any) -> Any:
        registered: Any = super().register_script(script)
        self._script_sources[registered.sha] = script
        return registered

    def execute_command(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*args, **options)
        except _OutOfMemory:
            if args[0] in ("EVAL", "EVALSHA"):
                return self._run_script_despite_limit(*args[1:])
            [reply] = self.run_despite_limit([(args, options)])
            return reply

    def run_despite_limit(self, commands: Sequence[tuple[Any, Any]]) -> list[Any]:
        """Run commands in one script that may pass `maxmemory`. Each is a pair of redis-py's arguments and options."""
        script_arguments: list[Any] = []
        for (name, *arguments), _options in commands:
            # To redis-py, a name such as "XGROUP CREATE" is one argument.
            words = [*name.split(), *arguments]
            script_arguments += [len(words), *words]
        raw_replies = super().execute_command("EVAL", _ALLOW_OOM + _RUN_COMMANDS, 0, *script_arguments)

        # Convert each reply as redis-py would have done for the command itself.
        replies = []
        for ((name, *_), options), reply in zip(commands, raw_replies, strict=True):
            convert = self.response_callbacks.get(name)
            # A read has the option `keys` for redis-py's client-side cache, and the converters do not take it.
            convert_options = {option: value for option, value in options.items() if option != "keys"}
            replies.append(convert(reply, **convert_options) if convert else reply)
        return replies

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _OvercommittingPipeline(self, transaction)

    def translating_errors(self) -> AbstractContextManager[None]:
        """Return the context in which a pipeline is sent. Celery expects redis-py's errors, so this changes none."""
        return nullcontext()

    def _run_script_despite_limit(self, sha_or_source: str, *arguments: Any) -> Any:
        source = self._script_sources.get(sha_or_source, sha_or_source)
        return super().execute_command("EVAL", _ALLOW_OOM + source, *arguments)


class _OvercommittingPipeline(Pipeline):
    """A pipeline that is sent again as one script if a full Redis refuses it.

    A refused transaction has run none of its commands. A pipeline that is no transaction may have run some, so it must
    hold only reads, or writes that are harmless to repeat.
    """

    def __init__(self, client: Overcommitting, transaction: bool) -> None:
        super().__init__(client.connection_pool, client.response_callbacks, transaction, shard_hint=None)
        self._client = client

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        commands = list(self.command_stack)  # redis-py empties the stack even if the pipeline fails.
        with self._client.translating_errors():
            try:
                return super().execute(raise_on_error)
            except _OutOfMemory:
                return self._client.run_despite_limit(commands)


class _LedgerClient(Overcommitting):
    """The client that `connect` returns. It raises an `Outage` in place of redis-py's errors for one."""

    def translating_errors(self) -> AbstractContextManager[None]:
        return _raising_outages(self.connection_pool)

    def execute_command(self, *args: Any, **options: Any) -> Any:
        with self.translating_errors():
            return super().execute_command(*args, **options)


@contextmanager
def _raising_outages(pool: redis.ConnectionPool) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        cause = cause_of(error)
        if not cause:
            raise
        message = f"cannot use Redis at {_describe_server(pool)}: {_hide_logins(pool, cause.words)}"
        raise cause.error_class(message, cause.remedy) from None


def _describe_server(pool: redis.ConnectionPool) -> str:
    if isinstance(pool, SentinelConnectionPool):
        return f"Sentinel's master {pool.service_name}"
    options = pool.connection_kwargs
    return options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"


def _hide_logins(pool: redis.ConnectionPool, cause: str) -> str:
    if isinstance(pool, SentinelConnectionPool) and "No master found" in cause:
        # redis-py's message lists each sentinel's settings, the password too. Keep only the distinct errors.
        errors = dict.fromkeys(re.findall(r"Error: (.*?)(?=, <|$)", cause))
        return "; ".join(["no sentinel knows a master of that name", *errors])
    return without_credentials(cause)
