"""Finds names in an object: in any key or text, however that is quoted or encoded.

`words_in` is the fast first pass, which runs on the raw JSON of every object of a cluster. `field_naming` is the exact
second pass, on the few objects that the first has picked. Both err towards finding a name, which only keeps an object.
"""

import base64
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

import orjson

from deadhead.kube.secrets import is_secret
from deadhead.kube.unparsed import Unparsed

LARGEST_RELEASE = 32 * 2**20
"""A Helm release is unpacked to at most this many bytes, so that a crafted Secret cannot use up the memory."""

_SPLIT_AT_ONCE = 2**16
"""A text is split into words about this many bytes at a time, as a list of words takes ten times the text's memory."""

_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyz0123456789-"
_OTHERS_TO_SPACES = bytes(byte if byte in _NAME_CHARACTERS else ord(" ") for byte in range(256))
"""A table for `bytes.translate` that turns each byte which cannot be part of a word into a space."""

# Each of these patterns starts with a literal, which lets the regular expression engine skip ahead.
_BACKSLASH_ESCAPE = re.compile(rb"\\\\*(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[abfnrtv])")
_PERCENT_ESCAPE = re.compile(rb"%[0-9a-fA-F]{2}")
_HYPHEN_AT_EDGE_OF_WORD = re.compile(rb"-(?: |(?<= -))")

_GZIP_IN_BASE64 = b"H4sI"
"""How any gzipped data starts once it is encoded in base64."""
_GZIP_FORMAT = 31
"""The `wbits` by which zlib expects a gzip header."""


def searchable(listed: Unparsed) -> Unparsed:
    """Return a listed object with a Secret's `data` or a ConfigMap's `binaryData` decoded.

    A listed object has no managedFields. That matters here, because those outlive the references that they name.
    """
    field = "data" if is_secret(listed.outline) else "binaryData"
    if b'"%s"' % field.encode() not in listed.text:
        return listed
    obj = listed.parsed()
    encoded = obj.get(field)
    if not isinstance(encoded, dict):
        return listed
    decoded = {key: _decode(value) for key, value in encoded.items()}
    return Unparsed.of(obj | {field: decoded})


def words_in(text: bytes) -> set[bytes]:
    """Split text into the words that could be names.

    A dot ends a word. A hyphen inside a word does not, so `app-config-2` does not mention `app-config`. Hyphens at the
    edge of a word are dropped, as in `${NAME:-app-config}`.
    """
    spaced = b" %s " % _with_escapes_resolved(text).translate(_OTHERS_TO_SPACES)
    words: set[bytes] = set()
    start = 0
    while start < len(spaced):
        end = spaced.find(b" ", start + _SPLIT_AT_ONCE)
        if end < 0:
            end = len(spaced)
        words.update(spaced[start:end].split())
        start = end
    if _HYPHEN_AT_EDGE_OF_WORD.search(spaced):
        return {word.strip(b"-") for word in words}
    return words


def words_of(name: str) -> list[bytes]:
    """Split a name at its dots. `words_in` finds all of these words wherever the whole name stands."""
    return name.encode().split(b".")


def field_naming(value: Any, name: str, path: str = "") -> str | None:
    """Return the path of the first text or key in a mapping or list that mentions the name, or None if none does."""
    for child_path, child in _children(value, path):
        if isinstance(child, dict | list):
            # Serialising is much faster than walking, and rules out most branches.
            if name.encode() in orjson.dumps(child) and (found := field_naming(child, name, child_path)):
                return found
        else:
            text = str(child)
            if name in text and _mentions(text, name):
                return child_path

    if isinstance(value, dict):
        for key in value:
            # A key of letters alone is a field's name: `configMap` is no mention of `config`.
            if name in key and (key == name or not key.isalpha()) and _mentions(key, name):
                return path or str(key)
    return None


def _children(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each entry of a mapping or a list."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{path}.{key}" if path else key, child
    else:
        for index, child in enumerate(value):
            yield f"{path}[{index}]", child


def _mentions(text: str, name: str) -> bool:
    """Tell whether the name stands in the text as a whole, and not as a part of a longer word."""
    encoded = text.encode(errors="replace")
    if "." not in name:
        return name.encode() in words_in(encoded)
    # A name with dots is several words, so `words_in` cannot find it.
    whole_name = rb"(?<![-a-z0-9])-*%s-*(?![-a-z0-9])" % re.escape(name.encode())
    return bool(re.search(whole_name, _with_escapes_resolved(encoded)))


def _with_escapes_resolved(text: bytes) -> bytes:
    """Append the other readings of a text that has escapes: with percent escapes decoded, and with escapes as spaces.

    All readings are kept, because the `n` of `\\name` may end a line or start a name.
    """
    if b"%" in text:
        text += b" " + unquote_to_bytes(text)
    if b"\\" in text or b"%" in text:
        text += b" " + _PERCENT_ESCAPE.sub(b" ", _BACKSLASH_ESCAPE.sub(b" ", text))
    return text


def _decode(value: object) -> str:
    """Decode a value from base64, as far as it can be decoded.

    A Helm release is gzipped and in base64 once more. It is unpacked too, because a rollback needs what it names.
    """
    data = b""
    with suppress(ValueError, TypeError, zlib.error):
        data = base64.b64decode(str(value))
        if data.startswith(_GZIP_IN_BASE64):
            data = zlib.decompressobj(wbits=_GZIP_FORMAT).decompress(base64.b64decode(data), LARGEST_RELEASE)
    return data.decode("latin-1")  # Unlike UTF-8, this accepts any bytes.
