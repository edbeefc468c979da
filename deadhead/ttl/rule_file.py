"""kube-janitor's rule file: which objects get a TTL without carrying one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jmespath
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

from deadhead.documents import read_file
from deadhead.errors import InvalidInput
from deadhead.kube.objects import Obj, dig
from deadhead.ttl.values import TTL_FORMS, parse_ttl

_KEYS = ("id", "resources", "jmespath", "ttl")
_EVERYTHING = "@"
_IN_METADATA_REPLIES = {"apiVersion", "kind", "metadata", "_context"}
# In these nodes only the first child sees the object; the others see what it returns.
_CHAINED = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")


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
    return Rule(name, tuple(resources), expression, ttl)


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
