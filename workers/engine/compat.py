"""Every use of Celery's or kombu's insides. Read this first when either is upgraded."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from celery import bootsteps
from celery.worker import state
from kombu.transport import TRANSPORT_ALIASES, redis


class Channel(redis.Channel):  # type: ignore[misc]
    def _connparams(self, asynchronous: bool = False) -> Any:
        # After a lost connection kombu 5.7 still tries to acknowledge or restore the messages that it holds,
        # and dies of an AttributeError. A connection error is what Celery expects there, and survives.
        if self.connection is None or self.connection.client is None:
            raise ConnectionError("the connection to Redis is closed")
        return super()._connparams(asynchronous)


class Transport(redis.Transport):  # type: ignore[misc]
    Channel = Channel


TRANSPORT_ALIASES["redis"] = TRANSPORT_ALIASES["rediss"] = f"{__name__}:Transport"


def broker_url(redis_url: str) -> str:
    """kombu spells a socket its own way, and checks no certificate unless it is told to."""
    parts = urlsplit(redis_url)
    if parts.scheme == "unix":
        return f"redis+socket://{parts.netloc}{parts.path}?{parts.query.replace('db=', 'virtual_host=')}"
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        return f"{redis_url}{'&' if parts.query else '?'}ssl_cert_reqs=required"
    return redis_url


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
