"""Kubernetes' CEL functions `find` and `findAll`. They run on RE2, so no pattern can take exponential time."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any


def find(text: str, pattern: str) -> str:
    """Return the first match, or an empty text if there is none."""
    return next(_matches(text, _compile(pattern)), "")


def find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    """Return the first `limit` matches, or all of them if the limit is negative."""
    return list(islice(_matches(text, _compile(pattern)), limit if limit >= 0 else None))


def _matches(text: str, compiled: Any) -> Iterator[str]:
    """Yield the matches as Go does, which skips an empty match where the previous match has ended."""
    previous_end = -1
    for match in compiled.finditer(text):
        if match.end() != previous_end:
            yield match.group()
        previous_end = match.end()


@lru_cache(maxsize=128)
def _compile(pattern: str) -> Any:
    # This is imported here so that only a policy with these functions pays for it.
    import re2

    options = re2.Options()
    options.never_capture = True
    # The pattern may come from an object, and RE2 quotes it both in its log and in its exception.
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise ValueError("invalid regular expression") from None
