"""Reads YAML and JSON with the meaning that kubectl gives them, inside stated limits.

PyYAML parses; the values are built here, because its own rules differ from kubectl's (dates, `=`, `1e3`,
`1:30`), it lets a repeated key pass, and it expands aliases without a bound.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from deadhead.errors import InvalidInput

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_BYTES = 16 * 2**20

_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STANDARD_TAG = "tag:yaml.org,2002:"


@dataclass(frozen=True)
class Document:
    value: Any
    position: str
    """`file:line`, for messages."""


def read_file(path: Path, as_text: Collection[str] = ()) -> list[Document]:
    try:
        with path.open("rb") as file:
            return read_bytes(file.read(MAX_BYTES + 1), str(path), as_text)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


def read_bytes(data: bytes, source: str, as_text: Collection[str] = ()) -> list[Document]:
    """The documents that are not empty. Values of the keys in `as_text` stay as typed: `1.30`, not 1.3."""
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{source} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not UTF-8 or UTF-16 text (byte {error.start})") from None
    try:
        return _Builder(_as_yaml(text), source, as_text).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InvalidInput(f"{source}:{line}: not valid YAML or JSON: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidInput(f"{source}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def _as_yaml(text: str) -> str:
    """JSON is YAML, but for the surrogate pairs in which it may spell an emoji."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    escapes = r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})"
    return re.sub(escapes, lambda pair: json.loads(f'"{pair[0]}"') if pair[1] else pair[0], text, flags=re.I)


def _plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        return number if -(2**63) <= number < 2**64 else float(number)
    if _FLOAT.fullmatch(digits) and abs(real := float(digits)) != float("inf"):
        return int(real) if real.is_integer() and abs(real) < 2**53 else real
    return text


class _Builder:
    def __init__(self, text: str, source: str, as_text: Collection[str]) -> None:
        self.events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.source, self.as_text = source, as_text
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.size = self.aliased = self.deepest = 0

    def documents(self) -> list[Document]:
        found = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors.clear()
                first = next(self.events)
                if (value := self.node(first, 1)) is not None:
                    found.append(Document(value, self.position(first)))
        return found

    def position(self, event: Any) -> str:
        return f"{self.source}:{event.start_mark.line + 1}"

    def refuse(self, event: Any, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.position(event)}: {problem}")

    def reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.refuse(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        self.deepest = max(self.deepest, depth)

    def node(self, event: Any, depth: int, as_text: bool = False) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        if event.tag not in (None, "!") and not event.tag.startswith(_STANDARD_TAG):
            raise self.refuse(event, "unknown tag; quote a value that starts with '!'")
        size_before, deepest_before, self.deepest = self.size, self.deepest, 0
        self.reach(event, depth)
        self.size += 8
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            quoted = event.tag in ("!", f"{_STANDARD_TAG}str") or (event.style and not event.tag)
            value = event.value if quoted or as_text else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.node(item, depth + 1))
        else:
            value = self.mapping(depth)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return value

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            raise self.refuse(event, "an alias refers to nothing; quote a value that starts with '*'")
        value, size, height = self.anchors[event.anchor]
        self.reach(event, depth + height)
        self.size += size
        self.aliased += size
        if self.aliased > MAX_ALIASED_BYTES:
            raise self.refuse(event, f"aliases expand past the limit of {MAX_ALIASED_BYTES // 2**20} MiB")
        return json.loads(json.dumps(value))  # A copy, so that a change in one place stays there.

    def mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, depth + 1)
            if key is None or isinstance(key, dict | list):
                raise self.refuse(event, "a key must be text")
            key = key if isinstance(key, str) else json.dumps(key)
            value = self.node(next(self.events), depth + 1, key in self.as_text)
            if key == "<<" and not getattr(event, "style", None):
                for defaults in value if isinstance(value, list) else [value]:
                    if not isinstance(defaults, dict):
                        raise self.refuse(event, "<< needs a mapping to merge")
                    merged = defaults | merged
            elif key in own:
                raise self.refuse(event, f"the key {key!r:.80} appears twice")
            else:
                own[key] = value
        return merged | own
