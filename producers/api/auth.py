"""Who is calling, and whether they have a route's right."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from producers.api.service import Served
from producers.api.tokens import Caller, Right


async def _caller(
    request: Request,
    service: Served,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Caller:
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
