"""kube-janitor's rule file, which gives objects a TTL that they do not carry, and its spellings of times.

Those are narrower than the policy's, and stay so: a value that it ignores must not start to delete when someone moves.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import jmespath
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.kube.objects import Obj, dig

_KEYS = ("id", "resources", "jmespath", "ttl")
CONTEXT_KEYS = ("pvc_is_not_mounted", "pvc_is_not_referenced")
_EVERYTHING = "@"
_IN_METADATA_REPLIES = {"apiVersion", "kind", "metadata", "_context"}
# In these nodes only the first child sees the object; the others see what it returns.
_CHAINED = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")


TTL_FORMS = "a whole number and one of s, m, h, d, w, as in 90m, or forever"
EXPIRY_FORMS = "2030-01-31T18:00:00Z, 2030-01-31T18:00 or 2030-01-31"
TO_THE_SECOND = "%Y-%m-%dT%H:%M:%SZ"

_SECONDS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def parse_ttl(text: str) -> float | None:
    """Seconds, which are infinite for `forever` and for zero. None if it is invalid."""
    if text.lower() == "forever":
        return math.inf
    # A block scalar ends in a newline, and kube-janitor lets that pass.
    if found := re.fullmatch(r"(\d+)([smhdw])\n?", text):
        return float(found[1]) * _SECONDS[found[2]] or math.inf
    return None


def parse_moment(text: str, forms: tuple[str, ...] = (TO_THE_SECOND, "%Y-%m-%dT%H:%M", "%Y-%m-%d")) -> float | None:
    """None if it is invalid."""
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()
    return None


@dataclass(frozen=True)
class Rule:
    id: str
    resources: tuple[str, ...]
    jmespath: str
    ttl: str

    def covers(self, plural: str) -> bool:
        return "*" in self.resources or plural in self.resources

    def matches(self, obj: Obj) -> bool:
        return bool(self._compiled.search(obj))

    @property
    def reads_context(self) -> bool:
        return not self._reads.isdisjoint({"_context", _EVERYTHING})

    @property
    def reads_body(self) -> bool:
        return not self._reads <= _IN_METADATA_REPLIES

    @cached_property
    def _compiled(self) -> ParsedResult:
        return jmespath.compile(self.jmespath)

    @cached_property
    def _reads(self) -> set[str]:
        return set(_top_level_fields(self._compiled.parsed))


def load_rules(path: Path) -> tuple[Rule, ...]:
    documents = read_file(path, as_text=("id", "jmespath", "ttl"))
    entries = dig(documents[0].value, "rules") if len(documents) == 1 else None
    if not isinstance(entries, list):
        raise InvalidInput(f"{path}: a rule file is one YAML document with a list under `rules`")
    return tuple(_rule(entry, f"{path}: rule {number}") for number, entry in enumerate(entries, 1))


def _rule(entry: object, where: str) -> Rule:
    if not isinstance(entry, dict):
        raise InvalidInput(f"{where} must be a mapping with {', '.join(_KEYS)}")
    if missing := [key for key in _KEYS if key not in entry]:
        raise InvalidInput(f"{where} lacks {', '.join(missing)}")
    name, resources, expression, ttl = (entry[key] for key in _KEYS)
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][-a-z0-9]*", name):
        raise InvalidInput(
            f"{where}: id {name!r:.60} must be a lower-case letter, then such letters, digits or hyphens"
        )
    where += f" ({name:.60})"
    resources = ["*"] if resources == "*" else resources
    if not isinstance(resources, list) or not all(isinstance(each, str) for each in resources):
        raise InvalidInput(f'{where}: resources must be a list of plural names, such as [deployments] or ["*"]')
    if not isinstance(ttl, str) or parse_ttl(ttl) is None:
        raise InvalidInput(f"{where}: ttl {ttl!r:.60} is not {TTL_FORMS}")
    if not isinstance(expression, str):
        raise InvalidInput(f"{where}: jmespath must be text; put it in quotes")
    try:
        _check_functions(jmespath.compile(expression).parsed)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{where}: jmespath is not valid: {str(error).splitlines()[0].rstrip(':')}") from None
    rule = Rule(name, tuple(resources), expression, ttl)
    # What is not there is null, and `!null` matches everything.
    for key in sorted(set(_context_keys(jmespath.compile(expression).parsed))):
        if key not in CONTEXT_KEYS or not rule.covers("persistentvolumeclaims"):
            known = f"only persistentvolumeclaims have a _context, with {' and '.join(CONTEXT_KEYS)}"
            raise InvalidInput(f"{where}: _context.{key:.60} does not exist: {known}")
    return rule


def _context_keys(node: Any) -> Iterator[str]:
    children = _children(node)
    if node["type"] in _CHAINED and children[0] == {"type": "field", "children": [], "value": "_context"}:
        yield from (key for key in _top_level_fields(children[1]) if key != _EVERYTHING) if children[1:] else ()
    for child in children:
        yield from _context_keys(child)


def _children(node: Any) -> list[Any]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _check_functions(node: Any) -> None:
    """The library would notice only on the first object."""
    if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
        raise ValueError(f"there is no function {node['value']}")
    for child in _children(node):
        _check_functions(child)


def _top_level_fields(node: Any) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in ("current", "identity"):
        yield _EVERYTHING
    for child in _children(node)[: 1 if node["type"] in _CHAINED else None]:
        yield from _top_level_fields(child)
