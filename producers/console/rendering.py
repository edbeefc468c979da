"""Turns a template into a response, and any failure into a page. Whatever came from a cluster stays text."""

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
from deadhead.operations.report import describe_sizes
from producers.api.problems import classified

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d):\d\dZ")


def link(page: str, **query: object) -> str:
    given = {key: value for key, value in query.items() if value}
    return f"./{page}?{urlencode(given, doseq=True)}" if given else f"./{page}"


def naming(about: Any) -> dict[str, Any]:
    """The query that names the object of a result, a record or a job."""
    fields = about if isinstance(about, dict) else vars(about)
    kind = qualified_kind({"apiVersion": fields.get("api_version", ""), "kind": fields["kind"]})
    return {key: fields.get(key) for key in ("cluster", "namespace", "name", "uid")} | {"kind": kind}


def _prose(text: str) -> Markup:
    """Commands in backticks become code, and timestamps easier to read."""
    marked = re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(text))))
    return Markup(_TIMESTAMP.sub(r'<time datetime="\g<0>" title="\g<0>">\1 \2 UTC</time>', marked))


def _inert(value: object) -> object:
    return value if isinstance(value, Markup) else printable("" if value is None else value)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_inert,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(link=link, naming=naming, counted=counted, job_subject=job_subject)
_templates.filters.update(
    prose=_prose,
    duration=format_duration,
    seconds=lambda moment: parse_time(moment) if isinstance(moment, str) else moment,
    timestamp=format_time,
    number="{:,}".format,
    sizes=describe_sizes,
)


def render(template: str, status: int = 200, **context: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render({"visit": None} | context), status)


def see_other(target: str) -> RedirectResponse:
    return RedirectResponse(target, 303)


def own_page(request: Request) -> str:
    return f"./{request.url.path.rpartition('/')[2]}{'?' * bool(request.url.query)}{request.url.query}"


def safe_page(target: str) -> str:
    """A form's word on where to go next counts only if that is a page of the console."""
    return target if re.fullmatch(r"\./[a-z]*(\?[!-\[\]-~]*)?", target) else "./"


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                response = await handler(request)
            except HTTPException as refusal:
                response = _failure(request, refusal.status_code, refusal.detail)
            except (DeadheadError, RequestValidationError) as error:
                response = _failure(request, *classified(error)[:2])
            response.headers.update(HEADERS)
            return response

        return handle


def _failure(request: Request, status: int, problem: str) -> Response:
    if status == 401:
        return render("sign_in", 401, problem=problem, next=own_page(request) if request.method == "GET" else "./")
    return render("failure", status, problem=problem, code=status, visit=getattr(request.state, "visit", None))
