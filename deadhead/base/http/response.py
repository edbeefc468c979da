"""The outcomes of an HTTP request: a whole response with any status, or an error that says why none came."""

import time
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

import orjson
import pycurl

from deadhead.base.errors import Transient
from deadhead.base.times import HOUR

_CLOSED_EARLY = "the connection was closed before the reply was complete"
_CAUSES_BY_CODE = {
    pycurl.E_OPERATION_TIMEDOUT: "no answer in time",
    pycurl.E_COULDNT_CONNECT: "the connection was refused, or there is no route",
    pycurl.E_COULDNT_RESOLVE_HOST: "its name does not resolve",
    pycurl.E_COULDNT_RESOLVE_PROXY: "the proxy's name does not resolve",
    pycurl.E_UNSUPPORTED_PROTOCOL: "the reply is not HTTP",
    pycurl.E_FTP_WEIRD_SERVER_REPLY: "the reply is not HTTP",  # In spite of its name, libcurl uses this for HTTP too.
    pycurl.E_URL_MALFORMAT: "the URL is malformed",
    pycurl.E_GOT_NOTHING: _CLOSED_EARLY,
    pycurl.E_PARTIAL_FILE: _CLOSED_EARLY,
    pycurl.E_ABORTED_BY_CALLBACK: _CLOSED_EARLY,  # The client has kept libcurl from sending the request again.
}
_TLS_ERROR_CODES = (pycurl.E_SSL_CONNECT_ERROR, pycurl.E_SSL_CERTPROBLEM, pycurl.E_SSL_CACERT_BADFILE)


class Unreachable(Transient):
    """No whole response came. The message is only the cause: the caller catches this and adds whom it called."""

    def __init__(self, code: int, detail: str) -> None:
        """Take libcurl's error code and message, which are the `args` of a `pycurl.error`."""
        super().__init__(_CAUSES_BY_CODE.get(code, detail))
        self.timed_out = code == pycurl.E_OPERATION_TIMEDOUT
        self.untrusted = code == pycurl.E_PEER_FAILED_VERIFICATION
        """Whether the server's certificate failed verification."""
        self.is_tls_failure = self.untrusted or code in _TLS_ERROR_CODES or "SSL" in detail
        """Whether TLS failed in any way, so that loading the certificates again may help."""


class TooLarge(Transient):
    """The client has given up a response whose body passed the caller's `max_bytes`."""

    def __init__(self, received: bytes) -> None:
        super().__init__("the reply is too large")
        self.received = received
        """The start of the body, from which the caller may learn how much to ask for."""


@dataclass
class Response:
    """A server's response. The client makes an empty one, and fills it in as the head and the body arrive."""

    status: int = 0
    headers: dict[str, list[str]] = field(default_factory=dict)
    """Every value of each header, under the header's name in lower case."""
    body: bytes = b""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def header(self, name: str) -> str:
        """Return the last value of a header, or "" if there is none. `name` must be in lower case."""
        values = self.headers.get(name)
        return values[-1] if values else ""

    def json(self) -> Any:
        """Parse the body, and return None if it is not JSON."""
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return None

    @property
    def date(self) -> float | None:
        """The Unix time in the Date header, if there is a valid one."""
        return _parse_http_date(self.header("date"))

    @property
    def retry_after(self) -> float:
        """The seconds that the Retry-After header asks for, up to an hour. Without a valid header this is 0."""
        value = self.header("retry-after")
        if value.isdecimal():
            seconds = float(value)
        else:
            # A date is compared with the server's own, as this host's system clock may differ.
            retry_at = _parse_http_date(value) or 0
            seconds = retry_at - (self.date or time.time())
        return min(max(seconds, 0), HOUR)

    def read_head(self, status: int, head: bytes) -> None:
        """Fill in the status and the headers from the raw head. Raise Unreachable if the head was cut short."""
        has_its_blank_line = b"\n\r\n" in head or b"\n\n" in head
        if not has_its_blank_line:  # libcurl reports success even for half a head.
            raise Unreachable(pycurl.E_GOT_NOTHING, "")
        self.status = status
        # Only the last head counts. A proxy's answer to CONNECT, or a 100 Continue, may come before it.
        _, _, last_head = head.rpartition(b"\nHTTP/")
        _status_line, *header_lines = last_head.decode(errors="replace").split("\n")
        for line in header_lines:
            name, _, value = line.partition(":")
            self.headers.setdefault(name.lower(), []).append(value.strip())


def is_retryable(status: int) -> bool:
    """Tell whether an HTTP status is a server error, a time-out or throttling."""
    return status >= 500 or status in (408, 429)


@lru_cache(maxsize=8)  # All responses within one second have the same date.
def _parse_http_date(text: str) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp()
    except (ValueError, OverflowError):
        return None
