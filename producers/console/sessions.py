"""Signing in and out, and what every form must pass. A session is good only while the token that began it is."""

import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from starlette.datastructures import QueryParams

from deadhead.base.times import HOUR
from deadhead.ledger.sessions import digest
from producers.api.bodies import read_body
from producers.api.service import Served, Service
from producers.api.tokens import Caller, Right, caller_with_every_right
from producers.console.rendering import PageRoute, own_page, render, safe_page, see_other

COOKIE, LIFETIME, LARGEST_FORM = "deadhead_session", 12 * HOUR, 2**16

router = APIRouter(route_class=PageRoute)


@dataclass(frozen=True)
class Visit:
    """One request by someone who has signed in."""

    service: Service
    caller: Caller
    session: str
    here: str
    back: str
    """Where a form leads when it is done."""
    in_background: bool

    @property
    def csrf(self) -> str:
        return _signed(self.session, "csrf")

    def require(self, right: Right) -> None:
        if right not in self.caller.can:
            raise HTTPException(403, f"Your token lacks the right `{right}`.")

    def page(self, template: str, **context: Any) -> Response:
        ledger = self.service.ledger
        said = None if self.in_background else ledger.sessions.take_message(self.session)
        return render(template, visit=self, said=said, now=ledger.store.now(), once=secrets.token_hex(16), **context)


def _visit(request: Request, service: Served) -> Visit:
    session = request.cookies.get(COOKIE, "")
    stored = service.ledger.sessions.get(session) if session else None
    if not (stored and (caller := _still_valid(service, session, stored))):
        raise HTTPException(401, "Your session has ended." if session else "")
    if service.tokens.broken and request.method != "GET":
        raise HTTPException(503, "The tokens file is broken, so nothing can be changed. The API's log says how.")
    back = safe_page(request.query_params.get("back", ""))
    visit = request.state.visit = Visit(
        service, caller, session, own_page(request), back, "x-refresh" in request.headers
    )
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


async def _form(request: Request) -> QueryParams:
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if site not in ("same-origin", "none") and (site or (origin and urlsplit(origin).netloc != request.url.netloc)):
        raise HTTPException(403, "This form came from another site.")
    return QueryParams(parse_qsl((await read_body(request, LARGEST_FORM)).decode(errors="replace")))


Form = Annotated[QueryParams, Depends(_form)]


def _own_form(visit: Visiting, form: Form) -> QueryParams:
    if not hmac.compare_digest(form.get("csrf", "").encode(), visit.csrf.encode()):
        raise HTTPException(403, "This form is from another session. Go back, reload the page and try again.")
    return form


OwnForm = Annotated[QueryParams, Depends(_own_form)]


@router.get("/sign-in")
def follow_link(request: Request, service: Served, key: str = "") -> Response:
    if not (name := service.ledger.sessions.holder_of(digest(key))):
        problem = "This link has expired. `deadhead console` prints a new one." if key else ""
        return render("sign_in", 401 if key else 200, problem=problem, next="./")
    return _begin(request, service, "./", lambda _: {"name": name, "key": digest(key)})


@router.post("/sign-in")
def sign_in(request: Request, service: Served, form: Form) -> Response:
    token, target = form.get("token", "").strip(), safe_page(form.get("next", ""))
    caller = service.tokens.current.caller(token)
    if not (caller and "read" in caller.can):
        problem = "This token lacks the right `read`, which the console needs." if caller else "This token is unknown."
        return render("sign_in", 401, problem=problem, next=target)
    return _begin(
        request, service, target, lambda session: {"name": caller.name, "proof": _signed(caller.digest, session)}
    )


@router.post("/sign-out")
def sign_out(visit: Visiting, _: OwnForm) -> Response:
    visit.service.ledger.sessions.end(visit.session)
    return see_other("./sign-in")


def _begin(request: Request, service: Service, target: str, record: Callable[[str], dict[str, str]]) -> Response:
    session, response = secrets.token_urlsafe(32), see_other(target)
    service.ledger.sessions.begin(session, record(session), LIFETIME)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    secure |= request.headers.get("origin", "").startswith("https:")
    # Without a path, the browser keeps it to the prefix under which it sees the console.
    response.set_cookie(COOKIE, session, LIFETIME, path=None, secure=secure, httponly=True, samesite="lax")
    return response


def _still_valid(service: Service, session: str, stored: dict[str, str]) -> Caller | None:
    if "key" in stored:
        return caller_with_every_right(stored["name"]) if service.ledger.sessions.holder_of(stored["key"]) else None
    caller = service.tokens.current.named(stored["name"])
    proven = caller and hmac.compare_digest(stored["proof"], _signed(caller.digest, session))
    return caller if caller and proven and "read" in caller.can else None


def _signed(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()
