"""Signs people in and out, and guards the console's forms.

A person signs in with a token, or with the key in a link that `deadhead console` prints. The browser then gets a random
session id in a cookie, and Redis stores what the session was begun with:

- For a link, that is the digest of its key.
- For a token, that is its name and a proof, which is the session id signed with the token's digest. The proof shows
  whether the name still has the same token, and reveals nothing of the token to whoever can read Redis.

Each HTTP request checks this anew. So a session ends when its token or key is withdrawn, and always has the token's
present limits.

A form must pass two checks against cross-site request forgery. The browser must not say that another site has sent
it, and it must carry a value that only a page of this session can know.
"""

import hmac
import secrets
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from starlette.datastructures import QueryParams

from deadhead.base.times import HOUR
from deadhead.ledger.sessions import digest
from producers.api.bodies import read_body
from producers.api.callers import Caller, Right, caller_with_every_right
from producers.api.service import CurrentService, Service
from producers.console.rendering import PageRoute, link_to_this_page, render, safe_page, see_other

COOKIE = "deadhead_session"
SESSION_LIFETIME = 12 * HOUR
"""A session ends this many seconds after its sign-in, which covers a working day."""
MAX_FORM_BYTES = 2**16
"""The limit for a form's body. It is small, because anyone can send the sign-in form."""

router = APIRouter(route_class=PageRoute)


class FlashMessage(NamedTuple):
    """Tells a person how their act went. A form's route leaves it in the session, and the next page shows it once."""

    is_success: bool
    text: str

    @staticmethod
    def success(text: str) -> "FlashMessage":
        return FlashMessage(is_success=True, text=text)

    @staticmethod
    def failure(text: str) -> "FlashMessage":
        return FlashMessage(is_success=False, text=text)


@dataclass
class Visit:
    """One HTTP request by someone who has signed in. Routes get it through `CurrentVisit`, and templates as `visit`."""

    service: Service
    caller: Caller
    """Who has signed in, narrowed to the right `read`, or else to the right that `require` was last called with."""
    session: str
    """The session id from the cookie."""
    here: str
    """A relative link to this page, with its query."""
    back: str
    """The page that this page's form leads to when it is done."""
    is_refresh: bool
    """Whether the page's script has sent the HTTP request, to refresh the page in the background."""

    @property
    def csrf(self) -> str:
        """The value that each form of this session must carry."""
        return _sign(self.session, "csrf")

    def require(self, right: Right) -> Caller:
        """Refuse the HTTP request unless the caller has the right. Narrow `caller` to that right, and return it."""
        if right not in self.caller.can:
            raise HTTPException(403, f"Your token lacks the right `{right}`.")
        self.caller = self.caller.with_right(right)
        return self.caller

    def page(self, template: str, **context: Any) -> Response:
        """Render a template. Besides `context`, it gets the visit, any message, the time and a new id for its form."""
        ledger = self.service.ledger
        flash = None
        # A refresh shows only the live part of a page, so it would use the message up unseen.
        if not self.is_refresh and (stored_message := ledger.sessions.take_message(self.session)):
            flash = FlashMessage(*stored_message)
        return render(template, visit=self, flash=flash, now=ledger.store.now(), once=secrets.token_hex(16), **context)


def _authenticate(request: Request, service: CurrentService) -> Visit:
    session = request.cookies.get(COOKIE, "")
    if not session:
        # This shows the sign-in page with no complaint.
        raise HTTPException(401, "")
    caller = _caller_of_session(service, session)
    if not caller:
        raise HTTPException(401, "Your session has ended.")
    # The edit that broke the tokens file may have been meant to withdraw this token.
    if service.tokens.broken and request.method != "GET":
        raise HTTPException(503, "The tokens file is broken, so nothing can be changed. The API's log says how.")

    visit = Visit(
        service=service,
        caller=caller.with_right("read"),
        session=session,
        here=link_to_this_page(request),
        back=safe_page(request.query_params.get("back", "")),
        is_refresh="x-refresh" in request.headers,
    )
    # An error page finds the visit here, and so can show the navigation.
    request.state.visit = visit
    return visit


CurrentVisit = Annotated[Visit, Depends(_authenticate)]
"""A route's parameter of this type gets the visit. Someone who has not signed in is shown the sign-in page instead."""


def _is_from_another_site(request: Request) -> bool:
    """Tell whether the browser says that another site has made this HTTP request.

    Sec-Fetch-Site counts if there is one, because it stays right behind a proxy that changes the Host header. Browsers
    leave it out over plain HTTP, and then Origin is compared. An HTTP request with neither is not from a browser.
    """
    if fetch_site := request.headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    if origin := request.headers.get("origin"):
        _scheme, _, host = origin.partition("://")
        return host != request.url.netloc
    return False


async def _read_form(request: Request) -> QueryParams:
    """Read a URL-encoded form. Blank fields are dropped, so the routes see them as missing.

    Starlette's `request.form()` would need the package python-multipart. It would also take file uploads from anyone,
    and it limits the size of each field but not of the whole form.
    """
    if _is_from_another_site(request):
        raise HTTPException(403, "This form came from another site.")
    body = await read_body(request, MAX_FORM_BYTES)
    return QueryParams(parse_qsl(body.decode(errors="replace")))


SameSiteForm = Annotated[QueryParams, Depends(_read_form)]
"""A route's parameter of this type gets the fields of a form that needs no session, which is only the sign-in form."""


def _verify_form(visit: CurrentVisit, form: SameSiteForm) -> QueryParams:
    if not hmac.compare_digest(form.get("csrf", "").encode(), visit.csrf.encode()):
        raise HTTPException(403, "This form is from another session. Go back, reload the page and try again.")
    return form


VerifiedForm = Annotated[QueryParams, Depends(_verify_form)]
"""A route's parameter of this type gets the fields of a form that a page of the visitor's own session has shown."""


@router.get("/sign-in")
def follow_link(request: Request, service: CurrentService, key: str = "") -> Response:
    """Sign in with the key of a link. Without a good key, show the sign-in form."""
    key_digest = digest(key)
    if name := service.ledger.sessions.holder_of(key_digest):
        return _begin_session(request, service, _new_session_id(), {"name": name, "key": key_digest}, "./")
    if key:
        return render("sign_in", 401, problem="This link has expired. `deadhead console` prints a new one.", next="./")
    return render("sign_in", problem="", next="./")


@router.post("/sign-in")
def sign_in(request: Request, service: CurrentService, form: SameSiteForm) -> Response:
    """Sign in with a token that has the right `read`."""
    next_page = safe_page(form.get("next", ""))
    caller = service.tokens.current.caller(form.get("token", "").strip())
    if not (caller and "read" in caller.can):
        problem = "This token lacks the right `read`, which the console needs." if caller else "This token is unknown."
        return render("sign_in", 401, problem=problem, next=next_page)
    session = _new_session_id()
    credentials = {"name": caller.name, "proof": _sign(caller.digest, session)}
    return _begin_session(request, service, session, credentials, next_page)


@router.post("/sign-out")
def sign_out(visit: CurrentVisit, _: VerifiedForm) -> Response:
    visit.service.ledger.sessions.end(visit.session)
    return see_other("./sign-in")


def _new_session_id() -> str:
    return secrets.token_urlsafe(32)


def _begin_session(
    request: Request, service: Service, session: str, credentials: dict[str, str], next_page: str
) -> Response:
    """Store a session, and return the redirect that sets its cookie."""
    service.ledger.sessions.begin(session, credentials, SESSION_LIFETIME)
    # The API speaks plain HTTP, so usually only the headers show that a proxy in front of it has TLS.
    uses_tls = (
        request.url.scheme == "https"
        or request.headers.get("x-forwarded-proto") == "https"
        or request.headers.get("origin", "").startswith("https:")
    )
    response = see_other(next_page)
    # Without a path, the browser keeps the cookie to the prefix under which it sees the console.
    response.set_cookie(
        COOKIE, session, max_age=SESSION_LIFETIME, path=None, secure=uses_tls, httponly=True, samesite="lax"
    )
    return response


def _caller_of_session(service: Service, session: str) -> Caller | None:
    """Return who is signed in, or None if the session has ended or what it was begun with is no longer good."""
    credentials = service.ledger.sessions.get(session)
    if not credentials:
        return None

    if "key" in credentials:
        is_key_still_good = service.ledger.sessions.holder_of(credentials["key"])
        return caller_with_every_right(credentials["name"]) if is_key_still_good else None

    caller = service.tokens.current.named(credentials["name"])
    if not caller:
        return None
    has_the_same_token = hmac.compare_digest(credentials["proof"], _sign(caller.digest, session))
    return caller if has_the_same_token and "read" in caller.can else None


def _sign(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()
