"""Label selectors, evaluated here so that a rule can say why an object is left out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.kube.objects import LABEL_VALUE

_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{LABEL_VALUE}"
_VALUES = rf"{LABEL_VALUE}(?:\s*,\s*{LABEL_VALUE})*"
_REQUIREMENT = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_KEY})
              | (?P<key>{_KEY}) (?: \s*(?P<sign>==|=|!=)\s*(?P<value>{LABEL_VALUE})?
                                  | \s+(?P<set>in|notin)\s*\(\s*(?P<values>{_VALUES})\s*\) )?
         )\s*(?P<end>,|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", None: "Exists"}


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'=' if self.operator == 'In' else '!='}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


@dataclass(frozen=True)
class Selector:
    requirements: tuple[Requirement, ...]

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> "Selector":
        """kubectl's syntax. A blank would select everything, so it is an error."""
        requirements, position = [], 0
        while len(text) <= 4096 and (found := _REQUIREMENT.match(text, position)):
            operator = "DoesNotExist" if found["absent"] else _OPERATORS[found["sign"] or found["set"]]
            listed = found["values"] or found["value"] or ""
            values = tuple(re.split(r"\s*,\s*", listed)) if operator in ("In", "NotIn") else ()
            requirements.append(Requirement(found["absent"] or found["key"], operator, values))
            if not found["end"]:
                return Selector(tuple(requirements))
            position = found.end()
        raise InvalidInput(f"{text!r:.80} is not a label selector, such as tier=dev,owner!=ops")

    @staticmethod
    def from_spec(spec: Mapping[str, Any]) -> "Selector":
        """From an object's `matchLabels` and `matchExpressions`."""
        requirements = [Requirement(key, "In", (value,)) for key, value in (spec.get("matchLabels") or {}).items()]
        for each in spec.get("matchExpressions") or ():
            if each.get("operator") not in ("In", "NotIn", "Exists", "DoesNotExist") or "key" not in each:
                raise InvalidInput(f"{each!r:.80} is not a selector expression")
            requirements.append(Requirement(each["key"], each["operator"], tuple(each.get("values") or ())))
        return Selector(tuple(requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))
