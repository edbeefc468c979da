"""Who is calling, and whether they have a route's right."""

import ipaddress
import re
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from producers.api.service import Served
from producers.api.tokens import ANYONE, Caller, Right


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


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


def needs(*rights: Right) -> Any:
    """A dependency that takes any one of them."""

    async def check(caller: Calling) -> None:
        if caller.can.isdisjoint(rights):
            raise HTTPException(403, f"the token of {caller.name} lacks the right `{rights[0]}`")

    return Depends(check)
