"""The call to the webhook. Only the guard may import this, and import-linter checks that."""

import httpx

from deadhead.base.errors import Permanent, Transient
from deadhead.kube.objects import Obj

TIMEOUT = 10


def post(url: str, message: Obj) -> None:
    """Its errors quote neither the URL, which is a secret, nor the reply, which may repeat it."""
    try:
        reply = httpx.post(url, json=message, timeout=TIMEOUT)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise Permanent("the webhook's URL is not an http or https URL") from None
    except httpx.HTTPError as error:
        raise Transient(f"cannot reach the webhook ({type(error).__name__})") from None
    problem, wait = f"the webhook answered {reply.status_code}", reply.headers.get("Retry-After", "")
    if reply.status_code in (408, 429) or reply.is_server_error:
        raise Transient(problem, min(int(wait), 3600) if wait.isdecimal() else 0)
    if not reply.is_success:
        raise Permanent(problem, reply.status_code)
