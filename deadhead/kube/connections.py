"""The pool of connections to one API server, with the TLS and proxy settings that the `kubernetes` package makes."""

from typing import Any

import urllib3

from deadhead.kube.exchange import Reply, encode

POOL_SIZE = 64


def open_pool(configuration: Any) -> tuple[urllib3.HTTPConnectionPool, str]:
    """The pool, and what comes before each path: the server's own path, or its whole URL for a plain HTTP proxy."""
    from kubernetes.client.rest import RESTClientObject

    configuration.connection_pool_maxsize = POOL_SIZE
    pools, server = RESTClientObject(configuration).pool_manager, configuration.host
    pools.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
    proxied = isinstance(pools, urllib3.ProxyManager) and server.startswith("http://")
    return pools.connection_from_url(server), server if proxied else urllib3.util.parse_url(server).path or ""


class _Connection(urllib3.connection.HTTPConnection):
    """A reply that is wanted whole takes the short way. The caller gives every header, Host too."""

    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **options: Any) -> None:
        self._whole = options["preload_content"]
        if not self._whole:
            return super().request(method, url, body, headers, **options)
        if self.sock is None:
            self.connect()
        self._socket().sendall(encode(method, url, headers, body))
        return None

    def getresponse(self) -> urllib3.HTTPResponse:  # type: ignore[override]
        if not self._whole:
            return super().getresponse()
        response = (reply := Reply()).read(self._socket())
        if not reply.reusable:
            self.close()
        return response

    def _socket(self) -> Any:
        self.sock.settimeout(self.timeout)  # The pool sets one for sending and another for the reply.
        return self.sock


class _TlsConnection(_Connection, urllib3.connection.HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TlsConnection
