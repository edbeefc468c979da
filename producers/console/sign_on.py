"""The two routes by which a person signs in through a provider: the way there, and the way back.

A sign-in must end in the browser in which it began. Otherwise someone could have a victim's browser finish their own
sign-in, or finish the victim's in theirs. So the browser gets a secret in a cookie, and all else is derived from that
secret and the random `state` together: the nonce, PKCE's verifier, and the name under which Redis keeps the page to
return to. Redis thus holds no secret, and the first answer that comes back uses its entry up.

Each issuer has its own way back, `/callback-NAME`. So one provider cannot have a code of another's sent to itself,
even where the providers do not name themselves in their answers.
"""

import re
import secrets
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from deadhead.base.logs import log
from deadhead.base.times import MINUTE
from producers.api.oidc.identity import ProviderUnavailable, Refused
from producers.api.service import CurrentService, Service
from producers.console.rendering import PageRoute, safe_page, see_other, sign_in_page
from producers.console.sessions import begin_session_of, lack_of_access, sign, uses_tls

if TYPE_CHECKING:
    from producers.api.oidc.code_flow import Attempt

COOKIE = "deadhead_sign_on"
SIGN_IN_LIFETIME = 30 * MINUTE
"""How many seconds a person has to sign in at the provider."""
MAX_NEXT_LENGTH = 16_384
"""The longest address to return to. Anyone can begin a sign-in, so what Redis keeps of one is bounded."""

router = APIRouter(route_class=PageRoute)


@router.get("/sign-on")
async def go_to_provider(
    request: Request, service: CurrentService, issuer: str = "", next_page: Annotated[str, Query(alias="next")] = ""
) -> Response:
    """Send the browser to the provider. This is a link's target, as the pages' forms may not lead to another site."""
    next_page = safe_page(next_page) if len(next_page) <= MAX_NEXT_LENGTH else "./"
    provider = service.tokens.current.sign_in_providers.get(issuer)
    if not provider:
        return sign_in_page(request, 404, "There is no such way to sign in.", next_page)
    from producers.api.oidc.code_flow import authorization_url

    console_url = await run_in_threadpool(_console_url, request, service)
    # The secret is kept if the browser has one, so that sign-ins in several tabs do not spoil each other.
    browser_secret = _browser_secret(request) or secrets.token_urlsafe(32)
    attempt = _attempt(browser_secret, secrets.token_urlsafe(32), f"{console_url}/callback-{issuer}")
    try:
        url = await authorization_url(provider, attempt)
    except ProviderUnavailable:
        return _provider_is_down(request, issuer, next_page)

    pending = {"issuer": issuer, "redirect_uri": attempt.redirect_uri, "next": next_page}
    name = sign(browser_secret, attempt.state)
    await run_in_threadpool(service.ledger.sessions.await_sign_in, name, pending, SIGN_IN_LIFETIME)
    response = see_other(url)
    # With `lax`, the browser sends the cookie along when the provider redirects it back.
    response.set_cookie(
        COOKIE, browser_secret, SIGN_IN_LIFETIME, path=None, secure=uses_tls(request), httponly=True, samesite="lax"
    )
    return response


@router.get("/callback-{issuer}")
async def return_from_provider(request: Request, service: CurrentService, issuer: str, state: str = "") -> Response:
    """Begin a session for the person whom the provider names, and go on to the page that they had asked for."""
    browser_secret = _browser_secret(request)
    pending = await run_in_threadpool(service.ledger.sessions.take_sign_in, sign(browser_secret, state))
    provider = service.tokens.current.sign_in_providers.get(issuer)
    if not (browser_secret and pending and provider and pending["issuer"] == issuer):
        problem = "This sign-in has expired, was used before, or began in another browser or at another address."
        return sign_in_page(request, 401, f"{problem} Sign in again.", "./")
    from producers.api.oidc.code_flow import identify_person

    next_page = pending["next"]
    attempt = _attempt(browser_secret, state, pending["redirect_uri"])
    try:
        identity = await identify_person(provider, attempt, request.query_params)
    except ProviderUnavailable as error:
        log.warning("a sign-in has failed", issuer=issuer, error=str(error))
        return _provider_is_down(request, issuer, next_page)
    except Refused as error:
        log.warning("a sign-in was refused", issuer=issuer, error=str(error))
        return sign_in_page(request, 401, f"You are not signed in: {error}.", next_page)

    if problem := lack_of_access(service.tokens.current.caller_for(identity)):
        # With this line, whoever keeps the tokens file can write the grant.
        log.info("no grant lets a person read", name=identity.name, subject=identity.subject, groups=identity.groups)
        return sign_in_page(request, 403, problem, next_page)
    log.info("signed in", name=identity.name, subject=identity.subject)
    is_secure = uses_tls(request) or attempt.redirect_uri.startswith("https:")
    return await run_in_threadpool(begin_session_of, service, provider.entry, identity, next_page, is_secure)


def _browser_secret(request: Request) -> str:
    """Return the secret in the browser's cookie, or an empty string if it has none that this module could have made."""
    secret = request.cookies.get(COOKIE, "")
    return secret if re.fullmatch("[-_A-Za-z0-9]{43}", secret) else ""


def _attempt(browser_secret: str, state: str, redirect_uri: str) -> "Attempt":
    from producers.api.oidc.code_flow import Attempt

    nonce = sign(browser_secret, f"nonce {state}")
    return Attempt(redirect_uri, state, nonce, code_verifier=sign(browser_secret, f"verifier {state}"))


def _console_url(request: Request, service: Service) -> str:
    """Return where people reach the console, with no slash at the end.

    A forged header can spoil only its sender's own sign-in, since a provider returns to registered addresses alone.
    """
    if service.console_url:
        return service.console_url
    notify = service.policy.notify
    if notify and notify.console_url:
        return notify.console_url.partition("?")[0].rstrip("/")

    scheme = "https" if uses_tls(request) else "http"
    host = _forwarded(request, "host") or request.url.netloc
    stripped_prefix = _forwarded(request, "prefix").rstrip("/")
    return f"{scheme}://{host}{stripped_prefix or service.root_path}"


def _forwarded(request: Request, what: str) -> str:
    """Return what the proxy nearest to the browser has put into an X-Forwarded header."""
    first_value, _, _ = request.headers.get(f"x-forwarded-{what}", "").partition(",")
    return first_value.strip()[:255]


def _provider_is_down(request: Request, issuer: str, next_page: str) -> Response:
    problem = f"Deadhead cannot reach {issuer} now, so no one can sign in with it. Try again in a minute."
    return sign_in_page(request, 503, f"{problem} The API's log has the cause.", next_page)
