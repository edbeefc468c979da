"""Reads YAML and JSON with the meaning that kubectl gives them, inside stated limits.

The libraries parse; the values are built here, because PyYAML's own rules differ from kubectl's (dates, `=`, `1e3`,
`1:30`), it lets a repeated key pass, and it expands aliases without a bound.
"""

import base64
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from deadhead.base.errors import InvalidInput

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_DOCUMENTS = 100_000
BYTES_PER_COLLECTION = 24
"""`{}` takes thirty times its size in memory. No large manifest is nearly as dense as this in mappings and lists."""
MAX_ALIASED_BYTES = 16 * 2**20

_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX]0*[0-9a-fA-F]{1,16}|0[oO]?0*[0-7]{1,22}|0[bB]0*[01]{1,64}|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BLANK = re.compile(r"[ \t\r\n]*")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_NO_SUCH_NUMBER = "JSON has no infinity and no NaN; quote the value if it is text"
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_NOT_A_SPACE = "a no-break or other special space stands for a plain one; replace it"
_SLIPS = {
    r" *```": "a Markdown code fence; remove the lines with ```",
    rf"(?:[ -]*|.*:){_ODD_SPACE}": _NOT_A_SPACE,
    r"\s*/[/*]": "a comment must start with #",
}
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED: dict[str, set[type]] = {"int": {int}, "float": {int, float}, "bool": {bool}, "null": {type(None)}}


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
    refuse_if_dense(data, source, MAX_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not UTF-8 or UTF-16 text (byte {error.start})") from None
    try:
        return _JsonReader(source, as_text).documents(text)
    except json.JSONDecodeError:
        pass  # It may be YAML; if not, that parser names the line.
    try:
        # Files that were joined each bring their byte order mark.
        return _YamlReader(text.replace("\n\ufeff", "\n"), source, as_text).documents()
    except yaml.MarkedYAMLError as error:
        line, problem = _syntax_problem(error, text)
        raise InvalidInput(f"{source}:{line + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character)))) + 1 if error.character >= 0 else 1
        raise InvalidInput(f"{source}:{line}: not valid YAML or JSON: {error.reason}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidInput(f"{source}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def refuse_if_dense(data: bytes, source: str, max_bytes: int) -> None:
    """Counts, since parsing is what would cost too much."""
    limit = max_bytes // BYTES_PER_COLLECTION
    if len(data) > limit and data.count(b"{") + data.count(b"[") > limit:
        raise InvalidInput(f"{source} has more than the limit of {limit:,} mappings and lists")


def _add(found: list[Document], document: Document) -> None:
    if len(found) == MAX_DOCUMENTS:
        raise InvalidInput(f"{document.position}: more than the limit of {MAX_DOCUMENTS:,} documents")
    found.append(document)


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line and the cause. The parser may notice a slip only on the line after it."""
    line = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in str(error.problem):  # The scanner reads ahead, and may meet its own limit first.
        return line, _TOO_DEEP
    lines = text.split("\n", line + 1)
    for number in (line, line - 1):
        for pattern, cause in _SLIPS.items():
            if 0 <= number < len(lines) and re.match(pattern, lines[number]):
                return number, f"not valid YAML or JSON: {cause} ({error.problem})"
    tabbed = isinstance(error, yaml.scanner.ScannerError) and re.match(r" *\t", text.split("\n", line)[-1])
    return line, f"not valid YAML or JSON: {error.problem}{' (indent with spaces, not tabs)' if tabbed else ''}"


def _plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text if text.startswith("._") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        return number if -(2**63) <= number < 2**64 else float(number)
    if _FLOAT.fullmatch(digits) and abs(real := float(digits)) != float("inf"):
        return int(real) if real.is_integer() and abs(real) < 2**63 else real
    return text


class _Number(str):
    """A JSON number, as it was typed."""


class _JsonReader:
    """JSON is almost YAML, but YAML folds some characters in strings and has no surrogate pairs."""

    def __init__(self, source: str, as_text: Collection[str]) -> None:
        self.source, self.as_text, self.line = source, as_text, 1

    def documents(self, text: str) -> list[Document]:
        """One value or several, as jq prints them. Raises JSONDecodeError for any other text."""
        decoder = json.JSONDecoder(
            object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number, parse_constant=self.not_finite
        )
        found: list[Document] = []
        start = end = 0
        while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
            self.line += text.count("\n", start, blank.end())
            if text[start := blank.end()] not in "{[":
                raise json.JSONDecodeError("neither an object nor an array", "", 0)
            try:
                value, end = decoder.raw_decode(text, start)
            except RecursionError:
                raise self.refuse(_TOO_DEEP) from None
            _add(found, Document(self.value(value, 1), f"{self.source}:{self.line}"))
        return found

    def refuse(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.source}:{self.line}: {problem}")

    def not_finite(self, _word: str) -> None:
        raise self.refuse(_NO_SUCH_NUMBER)

    def value(self, parsed: Any, depth: int, as_text: bool = False) -> Any:
        if depth > MAX_DEPTH:
            raise self.refuse(_TOO_DEEP)
        if isinstance(parsed, _Number):
            return str(parsed) if as_text else _plain_scalar(str(parsed))
        if isinstance(parsed, str):
            return _SURROGATE.sub("\ufffd", parsed)
        if isinstance(parsed, list):
            return [self.value(item, depth + 1) for item in parsed]
        if not isinstance(parsed, tuple):
            return parsed
        mapping = {}
        for key, item in parsed:
            if key in mapping:
                raise self.refuse(f"the key {key!r:.80} appears twice")
            mapping[self.value(key, depth + 1)] = self.value(item, depth + 1, key in self.as_text)
        return mapping


class _YamlReader:
    def __init__(self, text: str, source: str, as_text: Collection[str]) -> None:
        self.events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.source, self.as_text = source, as_text
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.size = self.aliased = self.deepest = 0

    def documents(self) -> list[Document]:
        found: list[Document] = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors.clear()
                first = next(self.events)
                if (value := self.node(first, 1)) is not None:
                    _add(found, Document(value, self.position(first)))
        return found

    def position(self, event: Any) -> str:
        return f"{self.source}:{event.start_mark.line + 1}"

    def refuse(self, event: Any, problem: str) -> InvalidInput:
        return InvalidInput(f"{self.position(event)}: {problem}")

    def reach(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.refuse(event, _TOO_DEEP)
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
            value = event.value if as_text else self.scalar(event)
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

    def scalar(self, event: Any) -> Any:
        tag = (event.tag or "").removeprefix(_STANDARD_TAG)
        if tag == "binary":
            try:
                return base64.b64decode("".join(event.value.split()), validate=True).decode(errors="replace")
            except ValueError:
                raise self.refuse(event, "a !!binary value must be base64") from None
        if tag not in _TAGGED and (tag or event.style):
            return event.value
        value = _plain_scalar(event.value)
        if tag and type(value) not in _TAGGED[tag]:
            raise self.refuse(event, f"the value is not a !!{tag}")
        if _NOT_FINITE.fullmatch(event.value):
            raise self.refuse(event, _NO_SUCH_NUMBER)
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
            if not getattr(event, "style", None) and not key.isascii() and re.match(_ODD_SPACE, key):
                raise self.refuse(event, _NOT_A_SPACE)  # Valid YAML, but the key is not where it seems to be.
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
