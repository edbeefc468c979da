"""The event, by which a producer asks the workers for an action.

An event is a hint. It names an action and an object, and never carries a decision: the worker reads the live object and
judges it by its own policy. Events come from other programs too, so everything in one is checked here.
"""

import json
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import Field, TypeAdapter, ValidationInfo, ValidatorFunctionWrapHandler, field_validator, model_validator

from deadhead.base.errors import InvalidInput
from deadhead.base.patterns import is_pattern, matches
from deadhead.schema.actions import ACTIONS, Action
from deadhead.schema.fields import ClusterName, Name, Namespace, Strict, Token, spelling_hint, validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.expiry import AnyName, ExpireParams

MAX_EVENT_BYTES = 2**20
_ANY_NAME = TypeAdapter[str](AnyName, config={"defer_build": True})


class Event(Strict):
    """Asks for an action on an object, a namespace or a cluster. The workers' policy decides what is done."""

    version: Literal[1] = 1
    """The version of the event's format."""
    action: Annotated[str, Field(json_schema_extra={"enum": [*ACTIONS]})]
    """What the workers are asked to do."""
    cluster: ClusterName | None = None
    """The cluster's name in the workers' policy. It may be left out where the policy gives the action one cluster."""
    namespace: Namespace | None = None
    """The object's namespace, or the namespace to sweep."""
    name: Name | None = None
    """The object's name. Without a name, the whole namespace or cluster is swept."""
    uid: Token | None = None
    """Act on this object only, not on a later one of the same name."""
    idempotency_key: Token | None = None
    """For a day, the same event with the same key is the same job."""
    dry_run: bool = False
    """Write nothing, even if the policy enforces."""
    params: dict[str, Any] = Field(default={})
    """The action's own parameters."""
    fingerprint: Token | None = None
    """Identifies the cluster that the sender means. A worker that knows another cluster under that name refuses."""

    @field_validator("version", mode="before")
    @classmethod
    def _known_version(cls, version: object) -> object:
        # `True` and `1.0` are equal to 1, so the type is checked too.
        if type(version) is not int or version != 1:
            raise ValueError("unknown version (this Deadhead reads version 1)")
        return version

    @field_validator("action")
    @classmethod
    def _known_action(cls, action: str) -> str:
        if action not in ACTIONS:
            raise ValueError(f"unknown action {action!r:.60} ({spelling_hint(action, list(ACTIONS))})")
        return action

    @field_validator("name", mode="wrap")
    @classmethod
    def _check_name(cls, name: object, check_as_usual: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
        """Accept any name in an owner's action, since owners must be able to postpone whatever a sweep can delete."""
        is_owners_action = "action" in info.data and ACTIONS[info.data["action"]].required_right
        if name and is_owners_action:
            return _ANY_NAME.validate_python(name, strict=True)
        return check_as_usual(name)

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        validate(self.spec.params, self.params, "params")
        if self.name and not self.namespace and self.spec.namespaced:
            raise ValueError(f"namespace: {self.action} needs one with a name")
        if self.namespace and self.spec.namespaced is False:
            raise ValueError(f"namespace: {self.action} takes none")
        if not self.name and self.uid:
            raise ValueError("name: is required with a uid")
        if not self.name and self.spec.needs_a_name:
            raise ValueError(f"name: is required with {self.action}")
        if self.params.get("now") and not self.name:
            raise ValueError("name: is required with params.now")
        # Only `object.expire` checks by itself that the object is older than the event.
        if self.params.get("now") and not self.uid and self.spec.params is not ExpireParams:
            raise ValueError("uid: is required with params.now")
        return self

    @property
    def spec(self) -> Action:
        """The registry's description of this event's action."""
        return ACTIONS[self.action]

    @property
    def kind(self) -> str:
        """The kind of the objects that this event is about. It is empty in a sweep of every kind."""
        return self.spec.kind or str(self.params.get("kind", ""))

    def to_json(self) -> str:
        """Serialise the event with sorted keys and without defaults, so that equal events give equal text."""
        fields = {"version": 1} | self.model_dump(exclude_defaults=True)
        return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS).decode()

    def with_cluster(self, policy: Policy) -> "Event":
        """Return this event with its cluster filled in. Raise InvalidInput if the action is not on for that cluster."""
        section = self.spec.section
        patterns = policy.clusters_of(section)
        if not patterns:
            nor_rules = " and no rules" if section == "ttl" else ""
            raise InvalidInput(f"{self.action} is off: the policy has no `{section}` section{nor_rules}")
        if self.cluster and policy.covers(section, self.cluster):
            confinement = policy.confinement_of(self.cluster)
            if confinement and self.namespace and self.namespace not in confinement.namespaces:
                raise InvalidInput(f"namespace {self.namespace} is not covered: {confinement}")
            return self

        choices = _clusters_to_choose_from(policy, section)
        if self.cluster:
            is_known = policy.covers(None, self.cluster)
            if is_known and matches(self.cluster, patterns):
                raise InvalidInput(f"{self.action} is not on for cluster {self.cluster}: no clusterSelector matches it")
            problem = f"{self.action} is not on for" if is_known else "unknown"
            raise InvalidInput(f"{problem} cluster {self.cluster} ({spelling_hint(self.cluster, choices)})")
        if not choices:
            raise InvalidInput(f"{self.action} is on for no cluster: no clusterSelector matches one")
        if len(choices) != 1 or is_pattern(choices[0]):
            raise InvalidInput(f"{self.action} needs a cluster: one of {', '.join(choices)}")
        return self.model_copy(update={"cluster": choices[0]})


def _clusters_to_choose_from(policy: Policy, section: str | None) -> list[str]:
    """List the section's named clusters, and then its patterns that may stand for discovered clusters."""
    choices = [name for name in policy.named_clusters if policy.covers(section, name)]
    for pattern in policy.clusters_of(section):
        if policy.source_of(pattern) or (is_pattern(pattern) and policy.discover):
            choices.append(pattern)
    return choices


def parse_event(raw: bytes | str) -> Event:
    """Parse an event from JSON. Raise InvalidInput, and nothing else, whatever is wrong with it."""
    if len(raw) > MAX_EVENT_BYTES:
        raise InvalidInput(f"event: larger than the limit of {MAX_EVENT_BYTES // 2**20} MiB")
    return validate(Event, read_json(raw), "event")


def read_json(raw: bytes | str, what: str = "event") -> object:
    """Parse JSON in any encoding that JSON allows. `what` names the input in the error."""
    try:
        text = raw if isinstance(raw, str) else raw.decode(json.detect_encoding(raw))
        return orjson.loads(text)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what}: not UTF-8 text (byte {error.start})") from None
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"{what}: not JSON, or nested too deeply: {error}") from None
