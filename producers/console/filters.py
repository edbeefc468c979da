"""Reads the filters of a list from its address.

Templates get them as `query`, which has the text that was typed. They fill the filter form from it, and keep it in
their links. So a list's address is all of its state, and can be bookmarked or sent to someone.
"""

from typing import Annotated

from fastapi import Depends, Request

from producers.console.typed_values import parse_number

PAGE_SIZE = 50
"""How many rows a page has."""
MAX_FILTER_LENGTH = 300
"""A filter is cut to this many characters, which is more than any name has."""


class Filters:
    """The query of a list's address. A route gets it through `CurrentFilters`, and picks the fields that it has."""

    def __init__(self, request: Request) -> None:
        # A browser also sends the blank fields of a form.
        stripped = {name: value.strip() for name, value in request.query_params.items()}
        self._values = {name: value[:MAX_FILTER_LENGTH] for name, value in stripped.items() if value}

    def pick(self, *names: str) -> dict[str, str]:
        """Return those of the named fields that are filled in."""
        return {name: self._values[name] for name in names if name in self._values}

    def get(self, name: str) -> str:
        return self._values.get(name, "")

    @property
    def offset(self) -> int:
        """How many rows come before the page."""
        return parse_number(self.get("offset")) or 0


CurrentFilters = Annotated[Filters, Depends()]


def has_words(text: str, words: str) -> bool:
    """Tell whether the text has each of the words somewhere, in any case."""
    return all(word in text.lower() for word in words.lower().split())
