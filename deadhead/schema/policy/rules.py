"""The `rules` of the policy: which objects of any kind go, and when."""

import hashlib
import re
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from deadhead.base.cel import NOW, Expression, compiled
from deadhead.base.documents import read_file
from deadhead.base.times import HOUR, MINUTE
from deadhead.schema.fields import (
    Clusters,
    Duration,
    KindName,
    LabelSelector,
    NamespacePattern,
    Namespaces,
    Period,
    ShortName,
    nearest,
)
from deadhead.schema.policy.general import Count, Limits
from deadhead.schema.policy.section import Section

BUILT_IN = Path(__file__).with_name("built_in_rules.yaml")
NAMESPACE_OBJECT = "namespaceObject"
_VARIABLES = ("object", NAMESPACE_OBJECT, NOW)
_MAY_BE_UNUSED = r"((configmap|secret|persistentvolumeclaim|serviceaccount)s?|cm|pvc|sa)(\.v1\.)?"
_IN_METADATA_REPLIES = {"apiVersion", "kind", "metadata"}

Condition = Annotated[str, AfterValidator(lambda text: compiled(text, _VARIABLES, "a boolean").text)]
Time = Annotated[str, AfterValidator(lambda text: compiled(text, _VARIABLES, "a time").text)]
# Chosen by its shape, so that an error speaks only of the form that was meant.
RuleBudget = Annotated[
    Annotated[Count, Tag("Count")] | Annotated[Limits, Tag("Limits")],
    Discriminator(lambda value: "Limits" if isinstance(value, dict | Limits) else "Count"),
]


@cache
def built_in_rules() -> dict[str, dict[str, Any]]:
    return {each["name"]: each for each in read_file(BUILT_IN)[0].value}


class BaseRule(Section):
    """What rules for shoots and for any kind share."""

    name: ShortName
    namespaces: Namespaces | None = None
    exclude_namespaces: list[NamespacePattern] = Field(default=[])
    selector: LabelSelector | None = None
    when: Condition | None = None
    """CEL over `object`, `namespaceObject` and `now`. Only `true` matches."""
    recheck: Period | None = None
    """How often to look again, where a match can change with no change to the object."""
    budget: RuleBudget | None = None
    """How many it may delete in `budget.per`. Its breaker holds this rule alone."""

    @cached_property
    def condition(self) -> Expression | None:
        return None if self.when is None else compiled(self.when, _VARIABLES, "a boolean")

    @property
    def expressions(self) -> dict[str, Expression]:
        """Return the rule's CEL expressions by their keys."""
        return {"when": self.condition} if self.condition else {}

    def limit(self, budget: str) -> int | None:
        """Of a mapping that leaves this budget out, its smallest number: whoever wrote one meant a limit."""
        if not isinstance(self.budget, Limits):
            return self.budget
        given: dict[str, int] = self.budget.model_dump(exclude_none=True)
        return given.get(budget, min(given.values(), default=None))


class Rule(BaseRule):
    model_config = ConfigDict(
        json_schema_extra={"required": [], "anyOf": [{"required": ["use"]}, {"required": ["name", "kinds", "after"]}]}
    )

    use: str | None = Field(default=None, exclude=True)
    """A built-in rule, whose keys these override. `deadhead policy rules` prints them."""
    clusters: Clusters = Field(default=["default"])
    kinds: Annotated[list[KindName], Field(min_length=1)]
    namespace_selector: LabelSelector | None = None
    empty: bool = False
    """Match only a Namespace that holds nothing but what every Namespace does."""
    unused: bool = False
    """Match only a ConfigMap, Secret, claim or ServiceAccount that nothing in the cluster refers to."""
    owned: bool = False
    """Match an object that a living controller owns, too."""
    managed: bool = False
    """Take what Argo CD or Flux would make again, too."""
    skip_helm: bool = False
    """Also leave alone what belongs to a live Helm release, or may be Argo CD 2's. Every built-in rule says this."""
    since: Time | None = None
    """CEL that gives the time from which `after` counts."""
    after: Duration
    warn_for: Duration = 0
    """Nothing goes until its warning has stood this long."""
    approval: bool = False
    allow_early: bool = False
    """Lets a sender skip `after` and `warnFor`, with `params.now` and the UID."""

    @model_validator(mode="before")
    @classmethod
    def _with_its_built_in(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(name := data.get("use"), str):
            return data
        if name not in built_in_rules():
            raise ValueError(f"use: there is no built-in rule {name!r:.60} ({nearest(name, list(built_in_rules()))})")
        built_in = built_in_rules()[name]
        rule = built_in | data
        # Exclusions add up. A value that is no list is left for the field's own complaint.
        if isinstance(data.get("excludeNamespaces"), list):
            rule["excludeNamespaces"] = [*built_in.get("excludeNamespaces", ()), *data["excludeNamespaces"]]
        return rule

    @model_validator(mode="after")
    def _says_what_it_selects(self) -> Self:
        narrows = self.condition and (self.condition.reads("object") or self.condition.reads(NAMESPACE_OBJECT))
        if self.unused and not self.namespaces:
            raise ValueError(
                "unused: needs `namespaces`, since no search sees a program read an object through the API"
            )
        if self.unused and self.since:
            raise ValueError("since: an unused object's clock starts when it is first seen unreferenced")
        if self.unused and not all(re.fullmatch(_MAY_BE_UNUSED, each.lower()) for each in self.kinds):
            raise ValueError("unused: is for ConfigMaps, Secrets, PersistentVolumeClaims and ServiceAccounts")
        if not (narrows or self.namespaces or self.selector or self.namespace_selector or self.empty):
            raise ValueError(f'{self.name} selects every object of its kinds: narrow it, or say `namespaces: ["*"]`')
        if self.empty and not {each.lower() for each in self.kinds} <= {"namespace", "namespaces", "ns"}:
            raise ValueError("empty: is for `kinds: [Namespace]`")
        return self

    @cached_property
    def start(self) -> Expression | None:
        return None if self.since is None else compiled(self.since, _VARIABLES, "a time")

    @property
    def expressions(self) -> dict[str, Expression]:
        return super().expressions | ({"since": self.start} if self.start else {})

    @cached_property
    def counts_from_first_match(self) -> bool:
        return not self.since and bool(self.when or self.empty or self.unused)

    @cached_property
    def meaning(self) -> str:
        """Changes when it may match other objects, which starts its clocks again."""
        keys = {"namespaces", "exclude_namespaces", "namespace_selector", "selector", "empty", "unused", "owned"}
        spelt = self.model_dump_json(include=keys, exclude_defaults=True) + (self.when or "").strip()
        return hashlib.sha256(spelt.encode()).hexdigest()[:16]

    @property
    def period(self) -> float | None:
        """How often its kinds are swept, where no watch shows that a match has begun."""
        if self.unused or self.empty:  # A search is dear.
            return self.recheck or HOUR
        return self.recheck or (MINUTE if self.reads(NOW) else None)

    def reads(self, variable: str) -> bool:
        return any(each and each.reads(variable) for each in (self.condition, self.start))

    @cached_property
    def reads_namespace(self) -> bool:
        return bool(self.namespace_selector) or self.reads(NAMESPACE_OBJECT)

    @cached_property
    def reads_status(self) -> bool:
        fields = self.condition.paths.get("object", {}) if self.condition else {}
        return fields is None or "status" in fields

    @cached_property
    def reads_body(self) -> bool:
        fields = (each.paths.get("object", {}) for each in (self.condition, self.start) if each)
        return self.unused or any(each is None or not each.keys() <= _IN_METADATA_REPLIES for each in fields)
