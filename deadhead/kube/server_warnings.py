"""An API server's Warning headers: logged once each, unless a caller collects them for its result."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from deadhead.base.logs import log
from deadhead.base.text import printable, shorten

_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
Receiver = Callable[[str, str], None]
"""Takes a cluster's name and the text of a warning."""
_receiver: ContextVar[Receiver | None] = ContextVar("warnings", default=None)


@contextmanager
def divert_warnings(receiver: Receiver) -> Iterator[None]:
    """Give the warnings about this thread's requests to `receiver`, and to nobody else."""
    before = _receiver.set(receiver)
    try:
        yield
    finally:
        _receiver.reset(before)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect the warnings about this thread's requests, each once, instead of logging them."""
    warnings: list[str] = []

    def collect(_cluster: str, text: str) -> None:
        if text not in warnings:
            warnings.append(text)

    with divert_warnings(collect):
        yield warnings


def pass_on(cluster: str, header: str) -> None:
    for quoted in _WARNING.findall(header):
        announce(cluster, shorten(re.sub(r"\\(.)", r"\1", quoted)))


def announce(cluster: str, text: str) -> None:
    """Hand one warning to this thread's receiver, or else to the log."""
    receiver = _receiver.get() or _log_once
    receiver(cluster, text)


@lru_cache(maxsize=256)
def _log_once(cluster: str, text: str) -> None:
    log.warning(f"cluster {cluster} warns: {printable(text)}")
