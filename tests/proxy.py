"""A loopback proxy in front of the sandbox's API server, through which faults are injected.

    proxy.intercept = lambda request: status_reply(503) if request.method == "DELETE" else None
    system.serve(pods={}, via=proxy)

| To imitate | `intercept` |
|---|---|
| An error | Returns `status_reply(code)` |
| A request that never arrives | Returns `CLOSE_CONNECTION` |
| A reply that is lost | Calls `proxy.forward(request)`, and then returns `CLOSE_CONNECTION` |
| A slow server, or a race | Sleeps or changes the cluster, and then returns None |

The test's own `admin` does not go through the proxy, so `proxy.calls` lists only Deadhead's requests.
"""

from collections.abc import Callable, Iterator

import urllib3

from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply, Request, WebServer

_FORWARDED_HEADERS = ("accept", "authorization", "content-type", "user-agent")


def status_reply(code: int, message: str = "injected fault", **headers: str) -> Reply:
    """Return an error as the API server words it. Each keyword is a header, with `_` in place of `-`."""
    body = {"kind": "Status", "status": "Failure", "code": code, "message": message}
    return Reply(code, body, {name.replace("_", "-"): value for name, value in headers.items()})


class FaultProxy(WebServer):
    """Passes requests on to a control plane, unless `intercept` answers them.

    The `proxy` fixture makes one. Make your own, in a `with` block, for another control plane or another user.
    """

    def __init__(self, plane: ControlPlane, user: str = "deadhead") -> None:
        super().__init__(lambda request: self.intercept(request) or self.forward(request))
        self.intercept: Callable[[Request], Reply | None] = lambda _: None
        """Is called first with each request, on many threads. It returns a reply, or None to forward the request."""
        self.kubeconfig = plane.kubeconfig_for(user, server=self.url)
        """The path of a kubeconfig that leads to this proxy, as `user`."""
        self._upstream = plane.url
        self._pool = urllib3.PoolManager(ca_certs=str(plane.ca_file), maxsize=64, retries=False, timeout=120)

    def forward(self, request: Request) -> Reply:
        """Send the request to the API server and return its reply, or `CLOSE_CONNECTION` if there is none.

        A watch is streamed.
        """
        headers = {name: value for name, value in request.headers.items() if name in _FORWARDED_HEADERS}
        try:
            response = self._pool.urlopen(
                request.method,
                self._upstream + request.target,
                body=request.body or None,
                headers=headers,
                preload_content=False,
            )
            if "watch" in request.query and response.status == 200:
                return Reply(chunks=_relay(response))
            return Reply(response.status, response.data)
        except urllib3.exceptions.HTTPError:
            return CLOSE_CONNECTION


def _relay(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    """Yield a watch's bytes as they arrive. If the server's connection breaks, break the client's too."""
    try:
        while chunk := response.read1(2**16):
            yield chunk
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionError from error
    finally:
        response.close()
