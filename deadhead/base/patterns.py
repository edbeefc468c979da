"""Lists of names in which `*` stands for any characters, and `?` for one."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache


def is_pattern(word: str) -> bool:
    return "*" in word or "?" in word


def matches(name: str, patterns: Iterable[str]) -> bool:
    return bool(_any_of(tuple(patterns)).fullmatch(name))


@lru_cache(maxsize=4096)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(each) if is_pattern(each) else re.escape(each) for each in patterns) or "(?!)")


def places(namespaces: Iterable[str]) -> list[str | None]:
    """Where to list so as to see all of `namespaces`: in each of them, or with a pattern among them, everywhere."""
    named: list[str | None] = list(dict.fromkeys(namespaces))
    return [None] if any(is_pattern(each or "") for each in named) else named
