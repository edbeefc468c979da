"""An event is a hint: it names an action and an object, never a decision."""

import json
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import Field, TypeAdapter, ValidationInfo, ValidatorFunctionWrapHandler, field_validator, model_validator

from deadhead.base.errors import InvalidInput
from deadhead.base.patterns import is_pattern, matches
from deadhead.schema.actions import ACTIONS, Action
from deadhead.schema.fields import ClusterName, Name, Namespace, Strict, Token, nearest, validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.expiry import AnyName

MAX_EVENT_BYTES = 2**20
_ANY_NAME = TypeAdapter[str](AnyName, config={"defer_build": True})


class Event(Strict):
    """Asks for an action on an object, a namespace or a cluster. The workers' policy decides what is done."""

    version: Literal[1] = 1
    action: Annotated[str, Field(json_schema_extra={"enum": [*ACTIONS]})]
    cluster: ClusterName | None = None
    """May be left out where the policy gives the action one cluster."""
    namespace: Namespace | None = None
    name: Name | None = None
    """Without it, the whole namespace or cluster is swept."""
    uid: Token | None = None
    """Act on this object only, not on a later one of the same name."""
    idempotency_key: Token | None = None
    """For a day, the same event with the same key is the same job."""
    dry_run: bool = False
    """Write nothing, even if the policy enforces."""
    params: dict[str, Any] = Field(default={})
    fingerprint: Token | None = None
    """Which cluster the sender means. A worker that knows another under that name refuses."""

    @field_validator("version", mode="before")
    @classmethod
    def _known_version(cls, version: object) -> object:
        if type(version) is not int or version != 1:
            raise ValueError("unknown version (this Deadhead reads version 1)")
        return version

    @field_validator("action")
    @classmethod
    def _known_action(cls, action: str) -> str:
        if action not in ACTIONS:
            raise ValueError(f"unknown action {action!r:.60} ({nearest(action, list(ACTIONS))})")
        return action

    @field_validator("name", mode="wrap")
    @classmethod
    def _any_name_for_an_owner(cls, name: object, usual: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
        """An owner must be able to postpone whatever a sweep can delete."""
        asks = name and "action" in info.data and ACTIONS[info.data["action"]].right
        return _ANY_NAME.validate_python(name, strict=True) if asks else usual(name)

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        validate(self.spec.params, self.params, "params")
        if self.name and not self.namespace and self.spec.namespaced:
            raise ValueError(f"namespace: {self.action} needs one with a name")
        if self.namespace and self.spec.namespaced is False:
            raise ValueError(f"namespace: {self.action} takes none")
        if not self.name and (self.uid or self.spec.request or self.spec.right):
            raise ValueError(f"name: is required with {'a uid' if self.uid else self.action}")
        if self.params.get("now") and not self.uid:
            raise ValueError("uid: is required with params.now")
        return self

    @property
    def spec(self) -> Action:
        return ACTIONS[self.action]

    @property
    def kind(self) -> str:
        return self.spec.kind or str(self.params.get("kind", ""))

    def to_json(self) -> str:
        fields = {"version": 1} | self.model_dump(exclude_defaults=True)
        return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS).decode()

    def with_cluster(self, policy: Policy) -> "Event":
        """This event with its cluster filled in, if the policy allows the action there."""
        section = self.spec.section
        if not (patterns := policy.clusters_of(section)):
            raise InvalidInput(
                f"{self.action} is off: the policy has no `{section}` section" + " and no rules" * (section == "ttl")
            )
        if self.cluster and policy.covers(section, self.cluster):
            return self
        clusters = [name for name in policy.named_clusters if matches(name, patterns)]
        clusters += [each for each in patterns if policy.source_of(each) or (is_pattern(each) and policy.discover)]
        if self.cluster:
            what = f"{self.action} is not on for" if policy.covers(None, self.cluster) else "unknown"
            raise InvalidInput(f"{what} cluster {self.cluster} ({nearest(self.cluster, clusters)})")
        if len(clusters) != 1 or is_pattern(clusters[0]):
            raise InvalidInput(f"{self.action} needs a cluster: one of {', '.join(clusters)}")
        return self.model_copy(update={"cluster": clusters[0]})


def parse_event(raw: bytes | str) -> Event:
    if len(raw) > MAX_EVENT_BYTES:
        raise InvalidInput(f"event: larger than the limit of {MAX_EVENT_BYTES // 2**20} MiB")
    return validate(Event, read_json(raw), "event")


def read_json(raw: bytes | str, what: str = "event") -> object:
    try:
        return orjson.loads(raw if isinstance(raw, str) else raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what}: not UTF-8 text (byte {error.start})") from None
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"{what}: not JSON, or nested too deeply: {error}") from None
