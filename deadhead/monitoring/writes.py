"""The calls to webhooks and to Apprise. Only the guard may import this, and import-linter checks that."""

import logging
from pathlib import Path

import orjson

from deadhead.base.errors import InvalidInput, Permanent, Transient
from deadhead.base.http import HttpClient, Tls, Unreachable, is_retryable
from deadhead.base.proxies import proxy_for
from deadhead.kube.objects import Obj

TIMEOUT = 10


def post(url: str, ca_file: Path | None, message: Obj) -> None:
    """Its errors quote neither the URL, which is a secret, nor the reply, which may repeat it."""
    try:
        http = HttpClient(url, Tls.also_trusting(ca_file), proxy_for(url, "ALL_PROXY"))
        reply = http.request("POST", "", [("Content-Type", "application/json")], orjson.dumps(message), timeout=TIMEOUT)
    except InvalidInput as error:
        raise Permanent(f"cannot call the webhook: {error}") from None
    except Unreachable as error:
        cause = "its certificate is not trusted: see notify.caFile" if error.untrusted else error
        raise Transient(f"cannot reach the webhook: {cause}") from None
    problem = f"the webhook answered {reply.status}"
    if is_retryable(reply.status):
        raise Transient(problem, reply.retry_after)
    if not reply.ok:
        raise Permanent(problem, reply.status)


def through_apprise(url: str, title: str, body: str) -> None:
    try:
        import apprise
    except ImportError:
        raise Permanent("a route with `format: apprise` needs the extra: pip install 'deadhead[apprise]'") from None
    logging.getLogger("apprise").disabled = True  # Its lines quote URLs.
    if not (service := apprise.Apprise.instantiate(url)):
        raise Permanent("Apprise does not understand the route's URL")
    service.overflow_mode = apprise.OverflowMode.SPLIT  # Or a short limit would cut off the later warnings.
    if not apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        raise Transient(f"Apprise could not deliver to {service.service_name}")
