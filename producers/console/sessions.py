"""Signs people in and out, and guards the console's forms.

A person signs in through a provider, with a token, or with the key in a link that `deadhead console` prints. The
browser then gets a random session id in a cookie, and Redis stores what the session was begun with:

- For a provider, that is the person's identity: their subject, name and groups. `sign_on` has the routes.
- For a link, that is the digest of its key.
- For a token, that is its name and a proof, which is the session id signed with the token's digest. The proof shows
  whether the name still has the same token, and reveals nothing of the token to whoever can read Redis.

Each HTTP request checks this anew. So a session ends when its issuer, token or key is withdrawn, and always has the
limits that the tokens file gives now.

A form must pass two checks against cross-site request forgery. The browser must not say that another site has sent
it, and it must carry a value that only a page of this session can know.
"""

import hmac
import secrets
from dataclasses import asdict, dataclass
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.datastructures import QueryParams

from deadhead.base.times import HOUR
from deadhead.ledger.sessions import digest
from producers.api.bodies import read_body
from producers.api.callers import Caller, Grant, Right, caller_with_every_right
from producers.api.oidc.identity import Identity
from producers.api.oidc.issuers import IssuerEntry
from producers.api.service import CurrentService, Service
from producers.console.rendering import (
    MAX_FORM_BYTES,
    PageRoute,
    link_to_this_page,
    render,
    safe_page,
    see_other,
    sign_in_page,
)

COOKIE = "deadhead_session"
SESSION_LIFETIME = 12 * HOUR
"""A session ends this many seconds after its sign-in, which covers a working day."""
OWNERS_RIGHTS = frozenset[Right]({"read", "postpone", "approve"})
"""The rights of a link that was issued for some owners."""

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
        return sign(self.session, "csrf")

    def require(self, right: Right) -> None:
        """Refuse the HTTP request unless the caller has the right. Narrow `caller` to that right."""
        if right not in self.caller.can:
            raise HTTPException(403, f"Your token lacks the right `{right}`.")
        self.caller = self.caller.with_right(right)

    def page(self, template: str, **context: Any) -> Response:
        """Render a template. Besides `context`, it gets the visit, any message, the time and a new id for its form."""
        ledger = self.service.ledger
        flash = None
        # A refresh shows only the live part of a page, so it would use the message up unseen.
        if not self.is_refresh and (stored_message := ledger.sessions.take_message(self.session)):
            flash = FlashMessage(*stored_message)
        return render(template, visit=self, flash=flash, now=ledger.store.now(), once=secrets.token_hex(16), **context)


def authenticate(request: Request, service: CurrentService) -> Visit:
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


CurrentVisit = Annotated[Visit, Depends(authenticate)]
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
def follow_link(
    request: Request, service: CurrentService, key: str = "", next_page: Annotated[str, Query(alias="next")] = ""
) -> Response:
    """Sign in with the key of a link. Without a good key, show the sign-in form."""
    next_page = safe_page(next_page)
    key_digest = digest(key)
    if holder := service.ledger.sessions.holder_of(key_digest):
        credentials = {"name": holder.name, "key": key_digest}
        return _begin_session(service, _new_session_id(), credentials, next_page, uses_tls(request))
    if key:
        return sign_in_page(request, 401, "This link has expired. `deadhead console` prints a new one.", next_page)
    return sign_in_page(request, 200, "", next_page)


@router.post("/sign-in")
def sign_in(request: Request, service: CurrentService, form: SameSiteForm) -> Response:
    """Sign in with a static token that has the right `read`."""
    next_page = safe_page(form.get("next", ""))
    caller = service.tokens.current.caller(form.get("token", "").strip())
    if not (caller and "read" in caller.can):
        problem = "This token lacks the right `read`, which the console needs." if caller else "This token is unknown."
        return sign_in_page(request, 401, problem, next_page)
    session = _new_session_id()
    credentials = {"name": caller.name, "proof": sign(caller.digest, session)}
    return _begin_session(service, session, credentials, next_page, uses_tls(request))


@router.post("/sign-out")
def sign_out(visit: CurrentVisit, _: VerifiedForm) -> Response:
    visit.service.ledger.sessions.end(visit.session)
    return see_other("./sign-in")


def begin_session_of(
    service: Service, issuer: IssuerEntry, identity: Identity, next_page: str, is_secure: bool
) -> Response:
    """Begin a session for a person who has signed in at a provider."""
    credentials = {"identity": asdict(identity), "trust": _trust_in(issuer)}
    return _begin_session(service, _new_session_id(), credentials, next_page, is_secure)


def lack_of_access(caller: Caller) -> str:
    """Say why a person for whom a provider vouches may not use the console. Return an empty string if they may."""
    if "read" in caller.can:
        return ""
    lack = "none of your grants has the right `read`" if caller.grants else "no grant applies to you"
    return f"You are {caller.name}, but {lack}. Ask your platform team for access."


def uses_tls(request: Request) -> bool:
    """Tell whether the browser has used TLS. The API speaks plain HTTP, so usually only a proxy's headers show that."""
    nearest_to_browser, _, _ = request.headers.get("x-forwarded-proto", "").partition(",")
    return (
        request.url.scheme == "https"
        or nearest_to_browser == "https"
        or request.headers.get("origin", "").startswith("https:")
    )


def _new_session_id() -> str:
    return secrets.token_urlsafe(32)


def _begin_session(
    service: Service, session: str, credentials: dict[str, Any], next_page: str, is_secure: bool
) -> Response:
    """Store a session, and return the redirect that sets its cookie."""
    service.ledger.sessions.begin(session, credentials, SESSION_LIFETIME)
    response = see_other(next_page)
    # Without a path, the browser keeps the cookie to the prefix under which it sees the console.
    response.set_cookie(
        COOKIE, session, max_age=SESSION_LIFETIME, path=None, secure=is_secure, httponly=True, samesite="lax"
    )
    return response


def _caller_of_session(service: Service, session: str) -> Caller | None:
    """Return who is signed in, or None if the session has ended or what it was begun with is no longer good."""
    credentials = service.ledger.sessions.get(session)
    if not credentials:
        return None
    if "key" in credentials:
        return _holder_of_link(service, credentials["key"])
    if "identity" in credentials:
        return _person_from_provider(service, credentials)

    caller = service.tokens.current.named(credentials["name"])
    if not caller:
        return None
    has_the_same_token = hmac.compare_digest(credentials["proof"], sign(caller.digest, session))
    return caller if has_the_same_token and "read" in caller.can else None


def _holder_of_link(service: Service, key_digest: str) -> Caller | None:
    holder = service.ledger.sessions.holder_of(key_digest)
    if not holder:
        return None
    if holder.owners is None:
        return caller_with_every_right(holder.name)
    return Caller(holder.name, (Grant(can=OWNERS_RIGHTS, owners=holder.owners),))


def _person_from_provider(service: Service, credentials: dict[str, Any]) -> Caller | None:
    """Apply the present grants to the identity with which the session began. The provider is not asked."""
    tokens = service.tokens.current
    stored = credentials["identity"]
    identity = Identity(**stored | {"groups": tuple(stored["groups"])})
    provider = tokens.sign_in_providers.get(identity.issuer)
    if not provider or credentials["trust"] != _trust_in(provider.entry):
        return None
    caller = tokens.caller_for(identity)
    if problem := lack_of_access(caller):
        raise HTTPException(401, problem)
    return caller


def _trust_in(issuer: IssuerEntry) -> list[str]:
    """List the settings that give a stored identity its meaning. If one of them changes, the session ends."""
    return [issuer.url, issuer.audience, issuer.groups_claim, issuer.name_claim]


def sign(key: str, text: str) -> str:
    """Derive a value from `text` that only a holder of `key` can know."""
    return hmac.new(key.encode(), text.encode(errors="replace"), "sha256").hexdigest()
