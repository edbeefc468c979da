"""The one HTTP client, built on libcurl. It talks to Kubernetes, Kyma, Snow devices and webhooks.

Each request has a deadline for the whole exchange. No request is retried and no redirect is followed: the caller
decides that. Private keys stay in memory. No error quotes a URL or a header, since either may be a secret.

Start with `client`, which sends blocking requests. `multiplexer` sends GETs from an event loop. `response` has what
both return or raise, and `options` has the settings of their connections.
"""

from deadhead.base.http.client import Headers, HttpClient
from deadhead.base.http.options import Tls
from deadhead.base.http.response import Response, TooLarge, Unreachable, is_retryable

__all__ = ["Headers", "HttpClient", "Response", "Tls", "TooLarge", "Unreachable", "is_retryable"]
