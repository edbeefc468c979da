"""Answers a mistyped address with a page. Programs, and everything under /v1, still get the API's JSON."""

from contextlib import suppress

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException as RoutingError

from deadhead.base.errors import DeadheadError
from producers.console.banners import REDIS_IS_AWAY
from producers.console.rendering import SECURITY_HEADERS, render
from producers.console.sessions import authenticate


async def answer_unknown_address(request: Request, error: Exception) -> Response:
    """Handle the statuses 404 and 405 for the whole app."""
    assert isinstance(error, RoutingError)
    path = request.url.path.removeprefix(request.app.root_path)
    if path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
        return await http_exception_handler(request, error)
    return await run_in_threadpool(_page, request, path, error.status_code)


def _page(request: Request, path: str, status: int) -> Response:
    context: dict[str, object] = {}
    try:
        with suppress(HTTPException):  # Someone who has not signed in gets the page without the navigation.
            context["visit"] = authenticate(request, request.app.state.service)
    except DeadheadError:
        context["banners"] = [REDIS_IS_AWAY]

    # Unlike every other page, this one can be any number of levels below the root.
    root = "../" * (path.count("/") - 1)
    response = render("failure", status, code=404, problem="There is no page at this address.", root=root, **context)
    response.headers.update(SECURITY_HEADERS)
    return response
