"""Reads JSON text.

JSON is almost a subset of YAML. It has its own reader because YAML folds some characters inside strings, and does not
know surrogate pairs.
"""

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn

from deadhead.base.documents.document import Document
from deadhead.base.documents.limits import MAX_DEPTH, NOT_FINITE, TOO_DEEP, append_within_limit
from deadhead.base.documents.scalars import parse_plain_scalar
from deadhead.base.errors import InvalidInput

_NOT_WHITESPACE = re.compile(r"[^ \t\r\n]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT_CHARACTER = "\ufffd"


class _NumberText(str):
    """A JSON number, as it was typed."""


class JsonReader:
    """Reads the documents of one text. `read_bytes` makes a reader for each text."""

    def __init__(self, source: str, text_keys: Collection[str]) -> None:
        self._source = source
        # A number under one of these keys stays as it was typed, so that 1.30 is "1.30" and not 1.3.
        self._text_keys = text_keys
        # The line on which the current document starts.
        self._line = 1

    def read(self, text: str) -> list[Document]:
        """Read one object or array, or several in a row as jq prints them.

        Raise JSONDecodeError for any other text, which the caller then tries as YAML. Raise InvalidInput for JSON that
        is refused.
        """
        # The decoder leaves an object as a tuple of pairs, so that a repeated key shows, and a number as its text.
        decoder = json.JSONDecoder(
            object_pairs_hook=tuple, parse_int=_NumberText, parse_float=_NumberText, parse_constant=self._refuse_nan
        )
        documents: list[Document] = []
        start = end = 0
        while first_character := _NOT_WHITESPACE.search(text, end):
            self._line += text.count("\n", start, first_character.start())
            start = first_character.start()
            if text[start] not in "{[":
                raise json.JSONDecodeError("neither an object nor an array", "", 0)
            try:
                decoded, end = decoder.raw_decode(text, start)
            except RecursionError:
                raise self._error(TOO_DEEP) from None
            value = self._build(decoded, depth=1)
            append_within_limit(documents, Document(value, f"{self._source}:{self._line}"))
        return documents

    def _build(self, decoded: Any, depth: int, as_text: bool = False) -> Any:
        """Turn what the decoder has made into the final value."""
        if depth > MAX_DEPTH:
            raise self._error(TOO_DEEP)
        if isinstance(decoded, _NumberText):
            # A number gets the type that kubectl gives it, as in YAML. So 1.0 and 1e3 are integers.
            return str(decoded) if as_text else parse_plain_scalar(str(decoded))
        if isinstance(decoded, str):
            return _LONE_SURROGATE.sub(_REPLACEMENT_CHARACTER, decoded)
        if isinstance(decoded, list):
            return [self._build(item, depth + 1) for item in decoded]
        if isinstance(decoded, tuple):
            return self._build_mapping(decoded, depth)
        return decoded

    def _build_mapping(self, pairs: tuple[tuple[str, Any], ...], depth: int) -> dict[str, Any]:
        mapping = {}
        for decoded_key, item in pairs:
            key = self._build(decoded_key, depth + 1)
            if key in mapping:
                raise self._error(f"the key {key!r:.80} appears twice")
            mapping[key] = self._build(item, depth + 1, as_text=key in self._text_keys)
        return mapping

    def _refuse_nan(self, _word: str) -> NoReturn:
        """Refuse `NaN` and `Infinity`, which Python's decoder would accept."""
        raise self._error(NOT_FINITE)

    def _error(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{self._source}:{self._line}: {problem}")
