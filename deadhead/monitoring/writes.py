"""The call to the webhook. Only the guard may import this, and import-linter checks that."""

from pathlib import Path

import orjson

from deadhead.base.errors import InvalidInput, Permanent, Transient
from deadhead.base.http import HttpClient, Tls, Unreachable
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
    if reply.status in (408, 429) or reply.status >= 500:
        raise Transient(problem, reply.retry_after)
    if not reply.ok:
        raise Permanent(problem, reply.status)
