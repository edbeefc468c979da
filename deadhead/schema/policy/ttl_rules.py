"""kube-janitor's rule file, which gives objects a TTL that they do not carry, and its spellings of times.

kube-janitor accepts fewer spellings than the policy does, and so does this module. A value that kube-janitor ignores
must not start to delete objects when a team moves to Deadhead.

A rule matches by a JMESPath expression. The functions at the end walk the expression's syntax tree, to refuse mistakes
when the file is loaded and to learn how much of an object the rule reads.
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
from deadhead.base.times import KUBE_JANITOR_DURATION
from deadhead.kube.objects import Obj, dig

_KEYS = ("id", "resources", "jmespath", "ttl")
CONTEXT_KEYS = ("pvc_is_not_mounted", "pvc_is_not_referenced")
"""The fields of the `_context` that a rule sees on a PersistentVolumeClaim."""
_WHOLE_OBJECT = "@"
"""Stands among the fields that an expression reads, if it takes the object as a whole."""
_KNOWN_WITHOUT_THE_BODY = {"apiVersion", "kind", "metadata", "_context"}
# In these nodes of the syntax tree, only the first child sees the object. The others see what that child returns.
_CHAINED = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")

TTL_FORMS = "a whole number and one of s, m, h, d, w, as in 90m, or forever"
EXPIRY_FORMS = "2030-01-31T18:00:00Z, 2030-01-31T18:00 or 2030-01-31"
TO_THE_SECOND = "%Y-%m-%dT%H:%M:%SZ"


def parse_ttl(text: str) -> float | None:
    """Parse a TTL into seconds, which are infinite for `forever` and for zero. Return None if it is invalid."""
    if text.lower() == "forever":
        return math.inf
    seconds = KUBE_JANITOR_DURATION.parse(text)
    return math.inf if seconds == 0 else seconds


def parse_moment(text: str, forms: tuple[str, ...] = (TO_THE_SECOND, "%Y-%m-%dT%H:%M", "%Y-%m-%d")) -> float | None:
    """Parse a time in UTC by the first of the `strptime` formats that fits. Return None if none does."""
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form).replace(tzinfo=UTC).timestamp()
    return None


@dataclass(frozen=True)
class JanitorRule:
    """One rule of a kube-janitor rule file. `load_rules` makes it, and the policy's `ttl` section holds it."""

    id: str
    resources: tuple[str, ...]
    """The plural names of the resources that the rule is about, or `*`."""
    jmespath: str
    ttl: str

    def covers(self, plural: str) -> bool:
        return "*" in self.resources or plural in self.resources

    def matches(self, obj: Obj) -> bool:
        return bool(self._compiled.search(obj))

    @property
    def reads_context(self) -> bool:
        """Whether the rule may read `_context`, which takes lists of pods and workloads to fill in."""
        return not self._reads.isdisjoint({"_context", _WHOLE_OBJECT})

    @property
    def reads_body(self) -> bool:
        """Whether the rule reads more of an object than its metadata."""
        return not self._reads <= _KNOWN_WITHOUT_THE_BODY

    @cached_property
    def _compiled(self) -> ParsedResult:
        return jmespath.compile(self.jmespath)

    @cached_property
    def _reads(self) -> set[str]:
        return set(_top_level_fields(self._compiled.parsed))


def load_rules(path: Path) -> tuple[JanitorRule, ...]:
    """Read a rule file. Raise InvalidInput for the first rule that is wrong."""
    documents = read_file(path, as_text=("id", "jmespath", "ttl"))
    entries = dig(documents[0].value, "rules") if len(documents) == 1 else None
    if not isinstance(entries, list):
        raise InvalidInput(f"{path}: a rule file is one YAML document with a list under `rules`")
    return tuple(_parse_rule(entry, f"{path}: rule {number}") for number, entry in enumerate(entries, start=1))


def _parse_rule(entry: object, where: str) -> JanitorRule:
    """Check one entry of a rule file. `where` names the entry in errors."""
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
    if resources == "*":
        resources = ["*"]
    if not isinstance(resources, list) or not all(isinstance(plural, str) for plural in resources):
        raise InvalidInput(f'{where}: resources must be a list of plural names, such as [deployments] or ["*"]')
    if not isinstance(ttl, str) or parse_ttl(ttl) is None:
        raise InvalidInput(f"{where}: ttl {ttl!r:.60} is not {TTL_FORMS}")
    if not isinstance(expression, str):
        raise InvalidInput(f"{where}: jmespath must be text; put it in quotes")

    try:
        tree = jmespath.compile(expression).parsed
        _check_functions(tree)
    except (ValueError, RecursionError) as error:
        first_line = str(error).splitlines()[0]
        raise InvalidInput(f"{where}: jmespath is not valid: {first_line.rstrip(':')}") from None
    rule = JanitorRule(name, tuple(resources), expression, ttl)

    # JMESPath reads a key that does not exist as null, and `!null` would match every object.
    for key in sorted(set(_context_keys(tree))):
        if key not in CONTEXT_KEYS or not rule.covers("persistentvolumeclaims"):
            known = f"only persistentvolumeclaims have a _context, with {' and '.join(CONTEXT_KEYS)}"
            raise InvalidInput(f"{where}: _context.{key:.60} does not exist: {known}")
    return rule


def _children(node: Any) -> list[Any]:
    """List the child nodes of a node. The children of a slice are plain numbers, and are left out."""
    return [child for child in node["children"] if isinstance(child, dict)]


def _check_functions(node: Any) -> None:
    """Raise ValueError for a call of an unknown function. The library would notice it only on the first object."""
    if node["type"] == "function_expression" and node["value"] not in Functions.FUNCTION_TABLE:
        raise ValueError(f"there is no function {node['value']}")
    for child in _children(node):
        _check_functions(child)


def _context_keys(node: Any) -> Iterator[str]:
    """Yield each KEY that the expression reads as `_context.KEY`."""
    children = _children(node)
    if node["type"] in _CHAINED and len(children) > 1:
        subject, selection, *_ = children
        if subject == {"type": "field", "children": [], "value": "_context"}:
            yield from (key for key in _top_level_fields(selection) if key != _WHOLE_OBJECT)
    for child in children:
        yield from _context_keys(child)


def _top_level_fields(node: Any) -> Iterator[str]:
    """Yield the fields that the expression reads directly on its input, such as `spec` for `spec.replicas`."""
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in ("current", "identity"):
        yield _WHOLE_OBJECT
    children = _children(node)
    if node["type"] in _CHAINED:
        children = children[:1]
    for child in children:
        yield from _top_level_fields(child)
