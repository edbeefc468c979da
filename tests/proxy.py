"""A loopback proxy in front of the sandbox's API server, through which faults are injected."""

from collections.abc import Callable, Iterator

import urllib3

from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.web import CUT, Reply, Request, WebServer

_FORWARDED = ("accept", "authorization", "content-type", "user-agent")


def status_reply(code: int, message: str = "injected fault", **headers: str) -> Reply:
    """An error as the API server words it."""
    body = {"kind": "Status", "status": "Failure", "code": code, "message": message}
    return Reply(code, body, {name.replace("_", "-"): value for name, value in headers.items()})


class FaultProxy(WebServer):
    def __init__(self, plane: ControlPlane, user: str = "deadhead") -> None:
        super().__init__(lambda request: self.intercept(request) or self.forward(request))
        self.intercept: Callable[[Request], Reply | None] = lambda _: None
        """Sees each request first. It may answer, or act and return None to let the request through."""
        self.kubeconfig = plane.kubeconfig_for(user, server=self.url)
        self._upstream = plane.url
        self._pool = urllib3.PoolManager(ca_certs=str(plane.ca_file), maxsize=64, retries=False, timeout=120)

    def forward(self, request: Request) -> Reply:
        headers = {name: value for name, value in request.headers.items() if name in _FORWARDED}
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
            return CUT


def _relay(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    try:
        while chunk := response.read1(2**16):
            yield chunk
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionError from error
    finally:
        response.close()
