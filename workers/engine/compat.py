"""Every use of the internals of Celery, kombu or Flower. Read this first when one of them is upgraded.

`local_tasks` is the one other module that relies on them.

Importing this module replaces kombu's Redis transports with the subclasses here, under kombu's own URL schemes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

from celery import bootsteps
from celery.worker import state
from kombu.transport import TRANSPORT_ALIASES, redis, virtual

from deadhead.base.errors import Transient
from deadhead.base.settings import Settings
from deadhead.ledger import keys
from deadhead.ledger.connection import Overcommitting, SentinelGroup, reconnecting
from deadhead.ledger.rights import Use, require_rights

SUBMIT_TASK = "deadhead.submit"
"""The name of the one task that is no step. Other Celery apps send their events through it."""


class QoS(redis.QoS):  # type: ignore[misc]
    """Tracks the unacknowledged messages of steps in memory only.

    kombu copies each message to Redis until it is acknowledged, to restore it after a crash. For a step, the job's
    record already serves that purpose.
    """

    def append(self, message: Any, delivery_tag: str) -> None:
        try:
            _qos_class_for(message).append(self, message, delivery_tag)
        except self.channel.connection_errors:
            # The message has left its queue, and Redis has no copy. So it must run all the same, or it would be lost.
            virtual.QoS.append(self, message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        try:
            _qos_class_for(self._delivered.get(delivery_tag)).ack(self, delivery_tag)
        except self.channel.connection_errors:
            # Redis keeps its copy, so the event may arrive twice. Senders are told to expect that of Celery.
            virtual.QoS.ack(self, delivery_tag)


def _qos_class_for(message: Any) -> Any:
    """Return kombu's in-memory class for a step's message, and its Redis class for any other message."""
    is_a_step = message and (message.headers or {}).get("task", SUBMIT_TASK) != SUBMIT_TASK
    return virtual.QoS if is_a_step else redis.QoS


class _Client(Overcommitting):
    """kombu's client. Like the ledger's, it gets commands through when Redis is at its maxmemory."""

    def ping(self, **options: Any) -> bool:
        """Fail unless Redis can serve Celery. kombu calls this to test each new connection.

        Celery waits calmly for a connection. If one works and a later command fails, it starts over in a tight loop.
        """
        try:
            require_rights(self, Use.CELERY)
        except Transient as error:
            raise ConnectionError(str(error)) from None
        self.delete(keys.WRITE_PROBE)
        return True


class Channel(redis.Channel):  # type: ignore[misc]
    """kombu's Redis channel, with the `QoS` above and with the ledger's classes for clients and connections."""

    QoS = QoS
    keyprefix_binding_deadlines = str(keys.BINDING_DEADLINES)  # From the shared key, we would sweep other apps' tables.

    def _connparams(self, asynchronous: bool = False) -> Any:
        # After a lost connection kombu 5.7 still tries to acknowledge or restore the messages that it holds,
        # and dies of an AttributeError. A connection error is what Celery expects there, and survives.
        if self.connection is None or self.connection.client is None:
            raise ConnectionError("the connection to Redis is closed")
        params = super()._connparams(asynchronous)
        # The server may become a replica, or refuse writes. This class then hangs up, so that kombu connects anew.
        return params | {"connection_class": reconnecting(params["connection_class"], on_any_refusal=True)}

    def _get_client(self) -> Any:
        return _Client


class SentinelChannel(Channel, redis.SentinelChannel):  # type: ignore[misc]
    """The channel for Redis Sentinel. It asks every sentinel of the group, although its URL names only the first."""

    def _sentinel_managed_pool(self, asynchronous: bool = False) -> Any:
        pool = super()._sentinel_managed_pool(asynchronous)
        group = SentinelGroup.parse(Settings().required_redis_url())
        assert group
        pool.sentinel_manager.sentinels = group.sentinels().sentinels
        return pool


class Transport(redis.Transport):  # type: ignore[misc]
    """The transport that kombu makes for a `redis://` or `rediss://` URL."""

    Channel = Channel


class SentinelTransport(redis.SentinelTransport):  # type: ignore[misc]
    """The transport that kombu makes for a `sentinel://` URL."""

    Channel = SentinelChannel


TRANSPORT_ALIASES["redis"] = f"{__name__}:Transport"
TRANSPORT_ALIASES["rediss"] = f"{__name__}:Transport"
TRANSPORT_ALIASES["sentinel"] = f"{__name__}:SentinelTransport"


def broker_settings(redis_url: str) -> dict[str, Any]:
    """Translate Deadhead's Redis URL into Celery's broker settings.

    kombu has its own spelling for a Unix socket and for a Sentinel group, and checks no certificate unless told to.
    """
    options: dict[str, Any] = {
        "socket_timeout": 10,
        "socket_connect_timeout": 5,
        "visibility_timeout": 60,
        # One wait for a message lasts this many seconds. A message ends it at once, but a shutdown waits for its end.
        "polling_interval": 2,
        # By default all apps on one Redis share these keys, and our visibility time-out would repeat their tasks.
        "unacked_key": str(keys.UNACKED),
        "unacked_index_key": str(keys.UNACKED_INDEX),
        "unacked_mutex_key": str(keys.UNACKED_MUTEX),
    }
    group = SentinelGroup.parse(redis_url)
    if not group:
        return {"broker_url": _single_server_url(redis_url), "broker_transport_options": options}

    options["master_name"] = group.master
    options["sentinel_kwargs"] = group.tls | group.sentinel_login
    settings: dict[str, Any] = {"broker_url": _sentinel_url(group), "broker_transport_options": options}
    if group.tls:
        tls_options = {name: value for name, value in group.tls.items() if name != "ssl"}
        settings["broker_use_ssl"] = {"ssl_cert_reqs": "required"} | tls_options
    return settings


def _single_server_url(redis_url: str) -> str:
    parts = urlsplit(redis_url)
    if parts.scheme == "unix":
        query = parts.query.replace("db=", "virtual_host=")
        return f"redis+socket://{parts.netloc}{parts.path}?{query}"
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        separator = "&" if parts.query else "?"
        return f"{redis_url}{separator}ssl_cert_reqs=required"
    return redis_url


def _sentinel_url(group: SentinelGroup) -> str:
    username = quote(group.options.get("username") or "", safe="")
    password = quote(group.options.get("password") or "", safe="")
    host, port = group.addresses[0]  # `SentinelChannel` adds the other sentinels.
    if ":" in host:  # An IPv6 address.
        host = f"[{host}]"
    return f"sentinel://{username}:{password}@{host}:{port}/{group.options.get('db', 0)}"


def make_flower_wait_for_redis(app: Any) -> None:
    """Have Flower try to connect every two seconds, for as long as it takes.

    By itself, it doubles its wait without a limit. After an hour without Redis, it could stay blind for another hour.
    """
    from flower import events  # A worker does not need Flower's imports.

    class Receiver(events.EventReceiver):  # type: ignore[misc]
        """Flower's thread for events makes one for each connection."""

        def __init__(self, connection: Any, **options: Any) -> None:
            log_once = cache(lambda cause: events.logger.error("Waiting for Redis: %s", cause))
            connection.ensure_connection(lambda error, _wait: log_once(str(error)), interval_max=2)
            super().__init__(connection, **options)

    events.EventReceiver = Receiver
    # Only that thread waits. Flower's other threads fail at once, because it cannot exit until they have ended.
    app.conf.broker_transport_options["max_retries"] = 0


def skip_to(task: Any, step_name: str | None) -> None:
    """Drop the tasks before the named step from the running Celery chain. Given None, drop all remaining tasks."""
    remaining_tasks = task.request.chain or []  # Celery keeps them in reverse, so the next task is the last item.
    while remaining_tasks and remaining_tasks[-1]["task"] != step_name:
        remaining_tasks.pop()


def reserved_task_count() -> int:
    """Return how many tasks this worker has taken from the broker and not finished yet."""
    return len(state.reserved_requests)


def call_in_event_loop(app: Any, interval: float, callback: Callable[[], None]) -> None:
    """Have Celery's event loop call `callback` every `interval` seconds. Call this before Celery builds the worker."""

    # A reconnection clears the event loop's timers. It also starts each bootstep again, which brings this timer back.
    class Timer(bootsteps.StartStopStep):  # type: ignore[misc]
        """Celery starts and stops this together with its consumer, also around a reconnection."""

        def start(self, consumer: Any) -> None:
            self.timer = consumer.timer.call_repeatedly(interval, callback)

        def stop(self, _consumer: Any) -> None:
            self.timer.cancel()

    app.steps["consumer"].add(Timer)
