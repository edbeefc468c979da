"""Sends messages to webhooks and through Apprise. Only the guard may import this, as import-linter checks."""

import logging
from pathlib import Path

import orjson

from deadhead.base.errors import InvalidInput, Permanent, Transient
from deadhead.base.http import HttpClient, Tls, Unreachable, is_retryable
from deadhead.base.proxies import proxy_for
from deadhead.kube.objects import Obj

TIMEOUT = 10
"""Seconds for which a webhook's answer is awaited."""


def post(url: str, ca_file: Path | None, message: Obj) -> None:
    """Post a message to a webhook as JSON. Raises Transient if another attempt may work, and Permanent if not.

    No error quotes the URL, which is a secret, or the reply, which may repeat the URL.
    """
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
    """Send a message to the service at an Apprise URL. Apprise is an optional extra, and is imported late."""
    try:
        import apprise
    except ImportError:
        raise Permanent("a route with `format: apprise` needs the extra: pip install 'deadhead[apprise]'") from None
    logging.getLogger("apprise").disabled = True  # Its log lines quote URLs, which are secrets.
    service = apprise.Apprise.instantiate(url)
    if not service:
        raise Permanent("Apprise does not understand the route's URL")
    # Split a long message. Otherwise a service's limit on length would cut off the later warnings.
    service.overflow_mode = apprise.OverflowMode.SPLIT
    delivered = apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    if not delivered:
        raise Transient(f"Apprise could not deliver to {service.service_name}")
