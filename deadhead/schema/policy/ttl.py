"""The `ttl` section of the policy. Its keys are kube-janitor's flags."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
)

from deadhead.base.patterns import matches
from deadhead.base.times import MINUTE
from deadhead.schema.fields import (
    Clusters,
    Duration,
    File,
    NamespacePattern,
    Period,
    Token,
    is_published,
)
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.policy.registration import FeatureSection
from deadhead.schema.policy.ttl_rules import Rule, load_rules


def _split(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _plural(word: str) -> str:
    if not re.fullmatch(r"[a-z][-a-z0-9]*", word):
        raise ValueError(f"{word!r:.80} is not a plural name without an API group, such as deployments")
    return word


def _seconds(value: object, info: ValidationInfo) -> object:
    """The flag takes seconds, so here a bare number has one meaning."""
    return f"{value}s" if re.fullmatch(r"[0-9]+", str(value)) and not is_published(info) else value


def _load(value: object, info: ValidationInfo) -> tuple[Rule, ...]:
    if is_published(info):
        return TypeAdapter(tuple[Rule, ...]).validate_python(value)
    path = TypeAdapter(File).validate_python(value, context=info.context)
    (info.context or {}).get("files", []).append(path)
    return load_rules(path)


Plural = Annotated[str, AfterValidator(_plural)]
Plurals = Annotated[list[Plural], BeforeValidator(_split, json_schema_input_type=list[str] | str)]
NamespaceList = Annotated[list[NamespacePattern], BeforeValidator(_split, json_schema_input_type=list[str] | str)]
Seconds = Annotated[Duration, BeforeValidator(_seconds), WithJsonSchema({"type": ["string", "integer"]})]
# The policy holds the rules and not their path, so that its digest follows what they say.
RulesFile = Annotated[
    tuple[Rule, ...],
    PlainValidator(_load, json_schema_input_type=str),
    PlainSerializer(lambda rules: [asdict(rule) for rule in rules]),
]


class Ttl(FeatureSection):
    feature_name: ClassVar[str] = "expiry"
    actions: ClassVar[Mapping[str, Action]] = {
        "object.expire": Action(params=ExpireParams, namespaced=None, by_time=True)
    }

    clusters: Clusters = Field(default=["default"])
    rules: RulesFile = Field(default_factory=tuple, alias="rulesFile")
    """The path of a kube-janitor rule file."""
    include_resources: Plurals = Field(default=["all"])
    exclude_resources: Plurals = Field(default=["events", "controllerrevisions"])
    include_namespaces: NamespaceList = Field(default=["all"])
    exclude_namespaces: NamespaceList = Field(default=["kube-system"])
    deployment_time_annotation: Token | None = None
    """An annotation whose time, if it is later than the object's creation, is where its age starts."""
    delete_notification: Seconds = 0
    """How long before its expiry an object gets a warning."""
    stuck_after: Period = 5 * MINUTE
    warn_for: Duration = 0
    """Nothing expires until its warning has stood this long."""
    formats: Annotated[list[Literal["janitor", "kyverno"]], Field(min_length=1)] = Field(default=["janitor"])
    """Whose marks on objects are read."""
    managed: bool = False
    """Let the rule file take what Argo CD or Flux would make again, too. A TTL on an object applies either way."""

    def covers_resource(self, plural: str) -> bool:
        return _listed(plural, self.include_resources, self.exclude_resources)

    def covers_namespace(self, namespace: str) -> bool:
        return _listed(namespace, self.include_namespaces, self.exclude_namespaces)

    def rules_for(self, plural: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.covers(plural)]


def _listed(word: str, included: list[str], excluded: list[str]) -> bool:
    return ("all" in included or matches(word, included)) and not matches(word, excluded)
