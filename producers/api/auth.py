"""FastAPI dependencies that find out who is calling, and check that the caller has a route's right."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from producers.api.callers import Caller, Right
from producers.api.oidc.identity import ProviderUnavailable, Refused
from producers.api.service import CurrentService
from producers.api.tokens import Tokens


async def _authenticate(
    request: Request,
    service: CurrentService,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Caller:
    # The edit that broke the tokens file may have been meant to withdraw a token. So the old tokens may only read.
    if service.tokens.broken and request.method != "GET":
        raise HTTPException(503, "the tokens file is broken; the API's log says how", {"Retry-After": "10"})
    if not bearer:
        raise HTTPException(401, "send a token, as in: Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})
    tokens = service.tokens.current
    return tokens.caller(bearer.credentials) or await _holder_of_signed_token(tokens, bearer.credentials)


async def _holder_of_signed_token(tokens: Tokens, token: str) -> Caller:
    try:
        identity = await tokens.identify(token)
    except Refused as error:
        raise HTTPException(401, str(error), {"WWW-Authenticate": "Bearer"}) from None
    except ProviderUnavailable:
        problem = "the token cannot be checked, because its issuer's keys cannot be fetched; the API's log says why"
        raise HTTPException(503, problem, {"Retry-After": "10"}) from None
    caller = tokens.caller_for(identity)
    if not caller.grants:
        raise HTTPException(403, f"the token is good, but no grant in the tokens file applies to {identity.name}")
    return caller


_WholeCaller = Annotated[Caller, Depends(_authenticate)]


async def _caller_for_route(request: Request, caller: _WholeCaller) -> Caller:
    # FastAPI runs a route's own `dependencies`, where `requires_right` stands, before those of its parameters.
    narrowed: Caller = getattr(request.state, "narrowed_caller", caller)
    return narrowed


CurrentCaller = Annotated[Caller, Depends(_caller_for_route)]
"""A route's parameter of this type gets the caller, narrowed to the right that the route requires.

An HTTP request with no good token is refused.
"""


def requires_right(*rights: Right) -> Any:
    """Make a dependency that refuses a caller who has none of these rights. The refusal names the first of them.

    The route's `CurrentCaller` then has only the grants that give one of the rights.
    """

    async def check(request: Request, caller: _WholeCaller) -> Caller:
        if caller.can.isdisjoint(rights):
            raise HTTPException(403, f"the token of {caller.name} lacks the right `{rights[0]}`")
        narrowed = caller.with_right(*rights)
        request.state.narrowed_caller = narrowed
        return narrowed

    return Depends(check)
