"""Passes on the warnings that an API server sends in Warning headers, as for a deprecated API.

By default each warning is logged once. A caller that wants them in its result instead wraps its requests in
`collect_warnings`, which affects only its own thread or task.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from deadhead.base.logs import log
from deadhead.base.text import printable, shorten

_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
"""Kubernetes sends the code 299, an agent, and the text in quotes with backslash escapes."""

Receiver = Callable[[str, str], None]
"""Takes a cluster's name and the text of a warning."""
_receiver: ContextVar[Receiver | None] = ContextVar("warnings", default=None)


@contextmanager
def divert_warnings(receiver: Receiver) -> Iterator[None]:
    """Give the warnings about this thread's requests to `receiver`, and to nobody else."""
    token = _receiver.set(receiver)
    try:
        yield
    finally:
        _receiver.reset(token)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect the warnings about this thread's requests, each once, instead of logging them."""
    warnings: list[str] = []

    def collect(_cluster: str, text: str) -> None:
        if text not in warnings:
            warnings.append(text)

    with divert_warnings(collect):
        yield warnings


def announce_header(cluster: str, header: str) -> None:
    """Announce each warning in the value of one Warning header."""
    for escaped_text in _WARNING.findall(header):
        text = re.sub(r"\\(.)", r"\1", escaped_text)
        announce(cluster, shorten(text))


def announce(cluster: str, text: str) -> None:
    """Hand one warning to this thread's receiver, or else to the log."""
    receiver = _receiver.get() or _log_once
    receiver(cluster, text)


@lru_cache(maxsize=256)
def _log_once(cluster: str, text: str) -> None:
    """Log a warning. The cache keeps this from running again for the same warning."""
    log.warning(f"cluster {cluster} warns: {printable(text)}")
