"""An API server's Warning headers: logged once each, unless a caller collects them for its result."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from deadhead.base.logs import log
from deadhead.base.text import printable, shorten

_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Those about this thread's requests."""
    before = _collected.set(warnings := list[str]())
    try:
        yield warnings
    finally:
        _collected.reset(before)


def pass_on(cluster: str, header: str) -> None:
    for quoted in _WARNING.findall(header):
        text = shorten(re.sub(r"\\(.)", r"\1", quoted))
        if (collected := _collected.get()) is None:
            _log_once(cluster, text)
        elif text not in collected:
            collected.append(text)


@lru_cache(maxsize=256)
def _log_once(cluster: str, text: str) -> None:
    log.warning(f"cluster {cluster} warns: {printable(text)}")
