"""What a request passes before a route sees it: who is calling, and how much they send."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from deadhead.base.reloading import Reloader
from deadhead.client.submission import PREPARE
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.subjects import Subjects
from deadhead.schema.events import MAX_EVENT_BYTES
from deadhead.schema.policy import Policy
from producers.api.tokens import ANYONE, Caller, Tokens

MAX_BODY_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Service:
    local: Reloader[Snapshot]
    ledger: Ledger
    tokens: Reloader[Tokens] | None

    def policies(self) -> list[Policy]:
        """Those that it answers by: the workers', and several only while they disagree."""
        return self.ledger.policies.in_use(self.local.current.policy)

    @property
    def subjects(self) -> Subjects:
        return Subjects(self.ledger, self.policies()[0])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


async def keep_out_web_pages(request: Request, service: Served) -> None:
    """Without tokens, any page open in a browser on this machine could otherwise post here, or rebind its name."""
    if service.tokens:
        return
    host = re.sub(r":[0-9]+$", "", request.headers.get("host", "")).strip("[]")
    if not is_loopback(host):
        raise HTTPException(403, "without tokens, the Host header must be localhost or a loopback address")
    if "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none":
        raise HTTPException(403, "without tokens, requests from web pages are refused")


async def _caller(
    request: Request,
    service: Served,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Caller:
    if not service.tokens:
        return ANYONE
    if service.tokens.broken and request.method != "GET":  # The edit may have been meant to withdraw a token.
        raise HTTPException(503, "the tokens file is broken; the API's log says how", {"Retry-After": "10"})
    if bearer and (caller := service.tokens.current.caller(bearer.credentials)):
        return caller
    problem = "this token is unknown" if bearer else "send a token, as in: Authorization: Bearer TOKEN"
    raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


Calling = Annotated[Caller, Depends(_caller)]


async def _json_body(request: Request, caller: Calling) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send the event with Content-Type: application/json")
    limit = MAX_BODY_BYTES if any(map(caller.may_use, PREPARE)) else MAX_EVENT_BYTES  # Only manifests are large.
    too_large = HTTPException(413, f"the body is larger than the limit of {limit // 2**20} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


JsonBody = Annotated[bytes, Depends(_json_body)]
