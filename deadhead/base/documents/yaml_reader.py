"""Reads YAML text: builds values from the events of PyYAML's parser, and explains the usual syntax errors."""

import base64
import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import yaml

from deadhead.base.documents.document import Document
from deadhead.base.documents.limits import MAX_ALIASED_BYTES, MAX_DEPTH, NOT_FINITE, TOO_DEEP, append_within_limit
from deadhead.base.documents.scalars import parse_plain_scalar
from deadhead.base.errors import InvalidInput

_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPES_BY_TAG: dict[str, set[type]] = {"int": {int}, "float": {int, float}, "bool": {bool}, "null": {type(None)}}
_INFINITY_OR_NAN = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_BYTES_PER_NODE = 8
"""What any node counts towards the limit on aliases, besides its text. So empty nodes cannot be multiplied for free."""

_BLANK_OR_COMMENT = re.compile(r"[ \t\r]*(#|$)")
_SPECIAL_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_SPECIAL_SPACE_HINT = "a no-break or other special space stands for a plain one; replace it"
_HINTS_BY_LINE_PATTERN = {
    r" *```": "a Markdown code fence; remove the lines with ```",
    rf"(?:[ -]*|.*:){_SPECIAL_SPACE}": _SPECIAL_SPACE_HINT,
    r"\s*/[/*]": "a comment must start with #",
}
"""The mistakes that come with text that was pasted from a web page or a chat."""


def read_yaml(text: str, source: str, text_keys: Collection[str], *, last_key_wins: bool = False) -> list[Document]:
    """Return the documents that are not empty, or raise InvalidInput."""
    try:
        return _YamlReader(text, source, text_keys, last_key_wins).read()
    except yaml.MarkedYAMLError as error:
        line_index, problem = _explain_syntax_error(error, text)
        raise InvalidInput(f"{source}:{line_index + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = _first_line_with(error.character, text)
        raise InvalidInput(f"{source}:{line}: not valid YAML or JSON: {error.reason}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidInput(f"{source}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def yaml_events(text: str) -> Iterator[Any]:
    """Return the events of PyYAML's parser, which builds no values. It is the one in C where that is installed."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    # Where files were concatenated, each may have brought its own byte order mark.
    events: Iterator[Any] = yaml.parse(text.replace("\n\ufeff", "\n"), loader)
    return events


def _first_line_with(code_point: int, text: str) -> int:
    """Return the number of the first line that has a character, or 1 if the parser could not name the character."""
    if code_point < 0:
        return 1
    offset = max(0, text.find(chr(code_point)))
    return text.count("\n", 0, offset) + 1


def _explain_syntax_error(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """Return the line of a syntax error, counted from 0, and its likely cause."""
    line_index = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in str(error.problem):
        # The scanner reads ahead, and so may reach its own limit before the reader reaches MAX_DEPTH.
        return line_index, TOO_DEEP

    # The parser may notice a mistake only on the next line that is no comment, so the one before it is examined too.
    lines = text.split("\n", line_index + 1)
    earlier = [index for index, line in enumerate(lines[:line_index]) if not _BLANK_OR_COMMENT.match(line)]
    for index in (line_index, *earlier[-1:]):
        for pattern, hint in _HINTS_BY_LINE_PATTERN.items():
            if index < len(lines) and re.match(pattern, lines[index]):
                return index, f"not valid YAML or JSON: {hint} ({error.problem})"

    problem = f"not valid YAML or JSON: {error.problem}"
    text_from_the_line = text.split("\n", line_index)[-1]
    if isinstance(error, yaml.scanner.ScannerError) and re.match(r" *\t", text_from_the_line):
        problem += " (indent with spaces, not tabs)"
    return line_index, problem


class _Anchored(NamedTuple):
    """A value that has an anchor, with the measures that each alias of it counts against the limits."""

    value: Any
    size: int
    height: int
    """How many levels of nesting lie beneath the value."""


class _YamlReader:
    """Builds the values of one text. Each `_read_*` method takes the events of one node from the parser."""

    def __init__(self, text: str, source: str, text_keys: Collection[str], last_key_wins: bool) -> None:
        self._events = yaml_events(text)
        self._source = source
        self._text_keys = text_keys
        self._last_key_wins = last_key_wins
        self._anchors: dict[str, _Anchored] = {}
        # The rough size in bytes of all values so far, and the part of that size which aliases have added.
        self._size = 0
        self._aliased_size = 0
        # The greatest depth that has been reached inside the node that is being read.
        self._greatest_depth = 0

    def read(self) -> list[Document]:
        documents: list[Document] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                root = next(self._events)
                value = self._read_node(root, depth=1)
                if value is not None:
                    append_within_limit(documents, Document(value, self._position(root)))
        return documents

    def _read_node(self, event: Any, depth: int, as_text: bool = False) -> Any:
        """Build the value that starts with `event`. With `as_text`, a scalar stays as it was typed."""
        if isinstance(event, yaml.AliasEvent):
            return self._read_alias(event, depth)
        if event.tag not in (None, "!") and not event.tag.startswith(_STANDARD_TAG_PREFIX):
            raise self._error(event, "unknown tag; quote a value that starts with '!'")

        # Start to measure this node by itself, in case it has an anchor.
        size_before = self._size
        greatest_depth_before = self._greatest_depth
        self._greatest_depth = 0
        self._note_depth(event, depth)
        self._size += _BYTES_PER_NODE

        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = event.value if as_text else self._read_scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._read_sequence(depth)
        else:
            value = self._read_mapping(depth)

        if event.anchor:
            size = self._size - size_before
            self._anchors[event.anchor] = _Anchored(value, size, height=self._greatest_depth - depth)
        self._greatest_depth = max(self._greatest_depth, greatest_depth_before)
        return value

    def _read_scalar(self, event: Any) -> Any:
        tag = (event.tag or "").removeprefix(_STANDARD_TAG_PREFIX)
        if tag == "binary":
            try:
                return base64.b64decode("".join(event.value.split()), validate=True).decode(errors="replace")
            except ValueError:
                raise self._error(event, "a !!binary value must be base64") from None
        # Quotes, a block style or a tag such as !!str make the value text, unless its tag asks for another type.
        if tag not in _TYPES_BY_TAG and (tag or event.style):
            return event.value
        value = parse_plain_scalar(event.value)
        if tag and type(value) not in _TYPES_BY_TAG[tag]:
            raise self._error(event, f"the value is not a !!{tag}")
        if _INFINITY_OR_NAN.fullmatch(event.value):
            raise self._error(event, NOT_FINITE)
        return value

    def _read_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, "an alias refers to nothing; quote a value that starts with '*'")
        anchored = self._anchors[event.anchor]
        self._note_depth(event, depth + anchored.height)
        self._size += anchored.size
        self._aliased_size += anchored.size
        if self._aliased_size > MAX_ALIASED_BYTES:
            raise self._error(event, f"aliases expand past the limit of {MAX_ALIASED_BYTES // 2**20} MiB")
        # Return a deep copy, so that a later change in one place does not show in the other.
        return json.loads(json.dumps(anchored.value))

    def _read_sequence(self, depth: int) -> list[Any]:
        items = []
        for event in self._events:
            if isinstance(event, yaml.SequenceEndEvent):
                break
            items.append(self._read_node(event, depth + 1))
        return items

    def _read_mapping(self, depth: int) -> dict[str, Any]:
        """Build a mapping. Its own keys win over those that `<<` merges in, and an earlier merge over a later one."""
        own_entries: dict[str, Any] = {}
        merged_entries: dict[str, Any] = {}
        for key_event in self._events:
            if isinstance(key_event, yaml.MappingEndEvent):
                break
            key = self._read_key(key_event, depth + 1)
            value = self._read_node(next(self._events), depth + 1, as_text=key in self._text_keys)
            if key == "<<" and _is_unquoted(key_event):
                mappings = value if isinstance(value, list) else [value]
                for mapping in mappings:
                    if not isinstance(mapping, dict):
                        raise self._error(key_event, "<< needs a mapping to merge")
                    for merged_key, merged_value in mapping.items():
                        merged_entries.setdefault(merged_key, merged_value)
            elif key in own_entries and not self._last_key_wins:
                raise self._error(key_event, f"the key {key!r:.80} appears twice")
            else:
                own_entries[key] = value
        return merged_entries | own_entries

    def _read_key(self, event: Any, depth: int) -> str:
        """Build a key. A number or a boolean becomes its JSON text, as it does in kubectl."""
        value = self._read_node(event, depth)
        if value is None or isinstance(value, dict | list):
            raise self._error(event, "a key must be text")
        key = value if isinstance(value, str) else json.dumps(value)
        if not key.isascii() and _is_unquoted(event) and re.match(_SPECIAL_SPACE, key):
            # This is valid YAML, but the key only looks indented: it belongs to an outer mapping.
            raise self._error(event, _SPECIAL_SPACE_HINT)
        return key

    def _note_depth(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        self._greatest_depth = max(self._greatest_depth, depth)

    def _position(self, event: Any) -> str:
        return f"{self._source}:{event.start_mark.line + 1}"

    def _error(self, event: Any, problem: str) -> InvalidInput:
        return InvalidInput(f"{self._position(event)}: {problem}")


def _is_unquoted(event: Any) -> bool:
    return not getattr(event, "style", None)
