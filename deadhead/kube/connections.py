"""The pool of connections to one API server, with the TLS and proxy settings that the `kubernetes` package makes."""

from typing import Any

import urllib3

POOL_SIZE = 64


def open_pool(configuration: Any) -> tuple[urllib3.HTTPConnectionPool, str]:
    """The pool, and what comes before each path: the server's own path, or its whole URL for a plain HTTP proxy."""
    from kubernetes.client.rest import RESTClientObject

    configuration.connection_pool_maxsize = POOL_SIZE
    pools, server = RESTClientObject(configuration).pool_manager, configuration.host
    pools.pool_classes_by_scheme = {"http": urllib3.HTTPConnectionPool, "https": _Pool}
    proxied = isinstance(pools, urllib3.ProxyManager) and server.startswith("http://")
    return pools.connection_from_url(server), server if proxied else urllib3.util.parse_url(server).path or ""


class _Connection(urllib3.connection.HTTPSConnection):
    """Sends a request's headers and body together. Apart, they cost both ends a second wake-up."""

    _unsent: list[bytes] | None = None

    def request(self, *arguments: Any, **options: Any) -> None:
        unsent: list[bytes] = []
        self._unsent = unsent
        try:
            super().request(*arguments, **options)
        finally:
            self._unsent = None
        super().send(b"".join(unsent))

    def send(self, data: Any) -> None:
        if self._unsent is None:
            super().send(data)
        else:
            self._unsent.append(data)


class _Pool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _Connection
