"""Every use of Celery's or kombu's insides. Read this first when either is upgraded."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlsplit

from celery import bootsteps
from celery.worker import state
from kombu.transport import TRANSPORT_ALIASES, redis, virtual

from deadhead.base.settings import Settings
from deadhead.ledger import keys
from deadhead.ledger.connection import Overcommitting, SentinelGroup, reconnecting

SUBMIT = "deadhead.submit"


class QoS(redis.QoS):  # type: ignore[misc]
    """kombu copies each message to Redis until it is acknowledged. A step's job record already does that job."""

    def append(self, message: Any, delivery_tag: str) -> None:
        _keeper(message).append(self, message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        _keeper(self._delivered.get(delivery_tag)).ack(self, delivery_tag)


def _keeper(message: Any) -> Any:
    is_a_step = message and (message.headers or {}).get("task", SUBMIT) != SUBMIT
    return virtual.QoS if is_a_step else redis.QoS


class Channel(redis.Channel):  # type: ignore[misc]
    QoS = QoS

    def _connparams(self, asynchronous: bool = False) -> Any:
        # After a lost connection kombu 5.7 still tries to acknowledge or restore the messages that it holds,
        # and dies of an AttributeError. A connection error is what Celery expects there, and survives.
        if self.connection is None or self.connection.client is None:
            raise ConnectionError("the connection to Redis is closed")
        params = super()._connparams(asynchronous)
        return params | {"connection_class": reconnecting(params["connection_class"])}

    def _get_client(self) -> Any:
        return Overcommitting


class SentinelChannel(Channel, redis.SentinelChannel):  # type: ignore[misc]
    def _sentinel_managed_pool(self, asynchronous: bool = False) -> Any:
        pool = super()._sentinel_managed_pool(asynchronous)
        group = SentinelGroup.parse(Settings().required_redis_url())
        assert group
        pool.sentinel_manager.sentinels = group.sentinels().sentinels
        return pool


class Transport(redis.Transport):  # type: ignore[misc]
    Channel = Channel


class SentinelTransport(redis.SentinelTransport):  # type: ignore[misc]
    Channel = SentinelChannel


TRANSPORT_ALIASES["redis"] = TRANSPORT_ALIASES["rediss"] = f"{__name__}:Transport"
TRANSPORT_ALIASES["sentinel"] = f"{__name__}:SentinelTransport"


def broker_settings(redis_url: str) -> dict[str, Any]:
    """kombu spells a socket and a Sentinel group its own way, and checks no certificate unless it is told to."""
    options: dict[str, Any] = {"socket_timeout": 10, "socket_connect_timeout": 5, "visibility_timeout": 60}
    # By default all apps on one Redis share these keys, and our time-out would repeat another app's tasks.
    options |= {
        "unacked_key": str(keys.UNACKED),
        "unacked_index_key": str(keys.UNACKED_INDEX),
        "unacked_mutex_key": str(keys.UNACKED_MUTEX),
    }
    settings: dict[str, Any] = {"broker_url": redis_url, "broker_transport_options": options}
    if group := SentinelGroup.parse(redis_url):
        login = ":".join(quote(group.options.get(each) or "", safe="") for each in ("username", "password"))
        host, port = group.addresses[0]  # The channel asks them all.
        settings["broker_url"] = (
            f"sentinel://{login}@{f'[{host}]' if ':' in host else host}:{port}/{group.options.get('db', 0)}"
        )
        options |= {"master_name": group.master, "sentinel_kwargs": group.tls | {"password": group.sentinel_password}}
        if group.tls:
            settings["broker_use_ssl"] = {"ssl_cert_reqs": "required"} | {
                k: v for k, v in group.tls.items() if k != "ssl"
            }
    elif (parts := urlsplit(redis_url)).scheme == "unix":
        query = parts.query.replace("db=", "virtual_host=")
        settings["broker_url"] = f"redis+socket://{parts.netloc}{parts.path}?{query}"
    elif parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        settings["broker_url"] += f"{'&' if parts.query else '?'}ssl_cert_reqs=required"
    return settings


def skip_to(task: Any, step: str | None) -> None:
    """Drops the steps before that one from the running chain, or all of them. Celery keeps them in reverse."""
    later = task.request.chain or []
    while later and later[-1]["task"] != step:
        later.pop()


def tasks_taken() -> int:
    return len(state.reserved_requests)


def call_in_event_loop(app: Any, interval: float, callback: Callable[[], None]) -> None:
    class Timer(bootsteps.StartStopStep):  # type: ignore[misc]
        # A step is started again after each reconnection, which clears the loop's timers.
        def start(self, consumer: Any) -> None:
            self.timer = consumer.timer.call_repeatedly(interval, callback)

        def stop(self, _consumer: Any) -> None:
            self.timer.cancel()

    app.steps["consumer"].add(Timer)
