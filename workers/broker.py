"""Redis as Celery's broker: its URL as kombu spells it, and a repair that lets a worker outlive a Redis restart."""

from typing import Any
from urllib.parse import urlsplit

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
