"""Turns a template into a response, and any failure into a page.

Names and reasons come from clusters, where anyone may have written them. So every value that a template prints is
escaped and stripped of control characters, and the pages' headers forbid all inline and foreign scripts.

The templates can use the functions and filters that are registered here, and the macros in `parts.html`,
`lists.html` and `fields.html`.
"""

import re
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.types import Message

from deadhead.base.errors import DeadheadError
from deadhead.base.text import counted, printable, printable_in_a_page
from deadhead.base.times import MINUTE, format_duration, format_time, parse_time
from deadhead.fleet.owners import qualified_kind
from deadhead.operations.jobs import job_subject
from deadhead.schema.fields import MAX_REASON_LENGTH
from deadhead.schema.results import tally, without_leading_expiry
from deadhead.schema.savings import describe_priced, describe_retained
from producers.api.bodies import read_body
from producers.api.problems import reply_for
from producers.console.banners import REDIS_IS_AWAY, banners_for, may_lift, may_pause
from producers.console.buttons import verbs_for
from producers.console.drafts import FORM_PAGES, Draft, draft_of
from producers.console.typed_values import is_a_zone

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
"""Every page has these. It may load only the console's own files, and may be neither framed nor cached."""
MAX_FORM_BYTES = 2**16
"""The limit for a form's body. It is small, because anyone can send a form."""
LONGEST_NAME_IN_A_ROW = 64
SESSION_ENDED_IN_A_FORM = "Your session has ended, so the form was not sent. Sign in, and it comes back as you left it."

_APPROVAL_COMMAND = re.compile(r"; (waiting for `deadhead approve .*?`(?=;|$)|`deadhead approve` lifts that)")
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


def _without_commands(reason: str) -> str:
    """Drop the advice to run `deadhead approve`, for which the console has a button."""
    return _APPROVAL_COMMAND.sub("", reason)


def _brief_reason(reason: str) -> str:
    """Shorten a reason for a row that shows the time in a column of its own."""
    return without_leading_expiry(_without_commands(reason))


def _brief_name(name: str) -> str:
    """Cut the middle out of a very long name. Generated names often differ only at their end."""
    half = LONGEST_NAME_IN_A_ROW // 2
    return name if len(name) <= LONGEST_NAME_IN_A_ROW else f"{name[:half]}…{name[1 - half :]}"


def _sentence(text: str) -> str:
    """Give a message a full stop, and a capital unless it starts with a name such as `owners.maxPostpone`."""
    first_word, _, _ = text.partition(" ")
    if first_word.isalpha():
        text = text[0].upper() + text[1:]
    return text if text.endswith(".") or not text else f"{text}."


def _roughly(seconds: float) -> str:
    """Format a duration as in `2d 3h`. Seconds are shown only for the last few minutes."""
    if seconds >= 5 * MINUTE:
        seconds -= seconds % MINUTE
    return re.sub(r"(?<=[a-z])(?=[0-9])", " ", format_duration(seconds))


def _to_seconds(moment: str | float) -> float | None:
    """Return a time in seconds since the epoch. Templates get some times in that form, and others as RFC 3339 text."""
    return parse_time(moment) if isinstance(moment, str) else moment


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=printable_in_a_page,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(link=link, object_query=object_query, counted=counted, job_subject=job_subject, tally=tally)
_templates.globals.update(is_a_zone=is_a_zone, may_lift=may_lift, may_pause=may_pause, verbs_for=verbs_for)
_templates.globals.update(MAX_REASON_LENGTH=MAX_REASON_LENGTH)
_templates.filters.update(
    without_commands=_without_commands,
    brief_reason=_brief_reason,
    brief_name=_brief_name,
    sentence=_sentence,
    roughly=_roughly,
    prose=_prose,
    duration=format_duration,
    seconds=_to_seconds,
    timestamp=format_time,
    number="{:,}".format,
    priced=describe_priced,
    disks=describe_retained,
)


def render(template: str, status: int = 200, **context: Any) -> HTMLResponse:
    """Render `templates/TEMPLATE.html`. Without a `visit` in the context, the page has no navigation."""
    defaults: dict[str, Any] = {"visit": None, "root": "", "query": {}, "problem": "", "problem_field": ""}
    context = defaults | context
    if "banners" not in context:
        visit = context["visit"]
        try:
            context["banners"] = banners_for(visit.service, visit.caller) if visit else []
        except DeadheadError:
            context["banners"] = [REDIS_IS_AWAY]
    return HTMLResponse(_templates.get_template(f"{template}.html").render(context), status)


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
            draft = None
            try:
                request, draft = await _with_draft(request)
                response = await handler(request)
            except (HTTPException, DeadheadError, RequestValidationError) as error:
                # The page's banners are read from Redis, which must not hold up the event loop.
                response = await run_in_threadpool(_error_page, request, error, draft)
            response.headers.update(SECURITY_HEADERS)
            return response

        return handle


async def _with_draft(request: Request) -> tuple[Request, Draft | None]:
    """Read a form before the session is checked. Return a request that can be read again, and the form's draft."""
    _, _, page = request.url.path.rpartition("/")
    # What another site has sent was not typed by this person.
    is_from_the_console = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (request.method == "POST" and page in FORM_PAGES and is_from_the_console):
        return request, None
    body = await read_body(request, MAX_FORM_BYTES)

    async def receive_again() -> Message:
        return {"type": "http.request", "body": body}

    return Request(request.scope, receive_again), draft_of(page, body)


def _error_page(request: Request, error: Exception, draft: Draft | None) -> Response:
    if isinstance(error, HTTPException):
        status, problem = error.status_code, error.detail
    else:
        status, problem, _headers = reply_for(error)

    if status == 401:
        # After signing in, the person goes on to the page that they had asked for, or back to their form.
        if draft:
            return sign_in_page(request, 401, SESSION_ENDED_IN_A_FORM, draft.link)
        next_page = link_to_this_page(request) if request.method == "GET" or request.url.query else "./"
        return sign_in_page(request, 401, problem, next_page)

    context: dict[str, Any] = {"visit": getattr(request.state, "visit", None), "draft": draft}
    if status == 503 and not isinstance(error, HTTPException):
        context |= {"banners": [REDIS_IS_AWAY], "retries": request.method == "GET"}
    return render("failure", status, problem=problem, code=status, **context)
