"""Matches names against the policy's lists of names, in which `*` stands for any characters and `?` for one."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

_NEVER_MATCHES = "(?!)"


def is_pattern(word: str) -> bool:
    return "*" in word or "?" in word


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Tell whether any of the patterns, which may be plain names, matches the whole name. An empty list never does."""
    return bool(_compile(tuple(patterns)).fullmatch(name))


@lru_cache(maxsize=4096)
def _compile(patterns: tuple[str, ...]) -> re.Pattern[str]:
    alternatives = [fnmatch.translate(pattern) if is_pattern(pattern) else re.escape(pattern) for pattern in patterns]
    return re.compile("|".join(alternatives) or _NEVER_MATCHES)


def namespaces_to_list(namespaces: Iterable[str]) -> list[str | None]:
    """Return the namespaces to list in, so as to see every object in `namespaces`.

    Plain names are listed one by one. A pattern takes one list across all namespaces, for which the result is `[None]`.
    """
    distinct = dict.fromkeys(namespaces)
    if any(is_pattern(namespace) for namespace in distinct):
        return [None]
    return list(distinct)
