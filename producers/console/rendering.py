"""Turns a template into a response, and any failure into a page.

Names and reasons come from clusters, where anyone may have written them. So every value that a template prints is
escaped and stripped of control characters, and the pages' headers forbid all inline and foreign scripts.

The templates can use the functions and filters that are registered here, and the macros in `templates/parts.html`.
"""

import re
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from deadhead.base.errors import DeadheadError
from deadhead.base.text import counted, printable
from deadhead.base.times import format_duration, format_time, parse_time
from deadhead.fleet.owners import qualified_kind
from deadhead.operations.jobs import job_subject
from deadhead.schema.results import tally
from deadhead.schema.savings import describe_priced, describe_retained
from producers.api.problems import reply_for

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
"""Every page has these. It may load only the console's own files, and may be neither framed nor cached."""

_TIMESTAMP = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)T(?P<minute>\d\d:\d\d):\d\dZ")
_CONSOLE_PAGE = re.compile(r"\./[a-z]*(\?[!-\[\]-~]*)?")
"""Matches `./page`, with an optional query of visible ASCII. It has no backslash, which may be read as a slash."""


def link(page: str, **query: object) -> str:
    """Make a relative link to a page. Empty parameters are left out."""
    parameters = {key: value for key, value in query.items() if value}
    if not parameters:
        return f"./{page}"
    return f"./{page}?{urlencode(parameters, doseq=True)}"


def object_query(about: Any) -> dict[str, Any]:
    """Return the query parameters that name the object of a result, an entry, an audit record, a job or a subject."""
    fields = about if isinstance(about, dict) else vars(about)
    query = {key: fields.get(key) for key in ("cluster", "namespace", "name", "uid")}
    query["kind"] = qualified_kind({"apiVersion": fields.get("api_version", ""), "kind": fields["kind"]})
    return query


def _prose(text: str) -> Markup:
    """Turn a reason or a message into HTML. Commands in backticks become code, and timestamps easier to read."""
    html = str(escape(printable(text)))
    html = re.sub("`([^`]+)`", r"<code>\1</code>", html)
    html = _TIMESTAMP.sub(r'<time datetime="\g<0>" title="\g<0>">\g<date> \g<minute> UTC</time>', html)
    return Markup(html)


def _to_seconds(moment: str | float) -> float | None:
    """Return a time in seconds since the epoch. Templates get some times in that form, and others as RFC 3339 text."""
    return parse_time(moment) if isinstance(moment, str) else moment


def _without_control_characters(value: object) -> object:
    """Prepare any value that a template prints, before Jinja escapes it. None is printed as nothing."""
    if isinstance(value, Markup):
        return value
    return printable("" if value is None else value)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_without_control_characters,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(link=link, object_query=object_query, counted=counted, job_subject=job_subject, tally=tally)
_templates.filters.update(
    prose=_prose,
    duration=format_duration,
    seconds=_to_seconds,
    timestamp=format_time,
    number="{:,}".format,
    priced=describe_priced,
    disks=describe_retained,
)


def render(template: str, status: int = 200, **context: object) -> HTMLResponse:
    """Render `templates/TEMPLATE.html`. Without a `visit` in the context, the page has no navigation."""
    html = _templates.get_template(f"{template}.html").render({"visit": None} | context)
    return HTMLResponse(html, status)


def sign_in_page(request: Request, status: int, problem: str, next_page: str) -> HTMLResponse:
    """Render the sign-in page. Whichever way the person signs in, they go on to `next_page`."""
    issuers = list(request.app.state.service.tokens.current.sign_in_providers)
    return render("sign_in", status, problem=problem, next=next_page, issuers=issuers)


def see_other(target: str) -> RedirectResponse:
    """Redirect with 303, so that the browser follows a POST with a GET."""
    return RedirectResponse(target, 303)


def link_to_this_page(request: Request) -> str:
    _, _, page = request.url.path.rpartition("/")
    if not request.url.query:
        return f"./{page}"
    return f"./{page}?{request.url.query}"


def safe_page(target: str) -> str:
    """Return `target` if it is a page of the console, and else the overview. So no link can lead to another site."""
    return target if _CONSOLE_PAGE.fullmatch(target) else "./"


class PageRoute(APIRoute):
    """A route that has the security headers, and answers an error with a page. The console's routers use it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                response = await handler(request)
            except HTTPException as refusal:
                response = _error_page(request, refusal.status_code, refusal.detail)
            except (DeadheadError, RequestValidationError) as error:
                reply = reply_for(error)
                response = _error_page(request, reply.status, reply.detail)
            response.headers.update(SECURITY_HEADERS)
            return response

        return handle


def _error_page(request: Request, status: int, problem: str) -> Response:
    if status == 401:
        # After signing in, the person goes on to the page that they had asked for. A form cannot be sent again so.
        next_page = link_to_this_page(request) if request.method == "GET" else "./"
        return sign_in_page(request, 401, problem, next_page)
    visit = getattr(request.state, "visit", None)
    return render("failure", status, problem=problem, code=status, visit=visit)
