"""The JSON Schemas of the event and the policy, made from the models that check them."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from deadhead.base.times import format_duration
from deadhead.schema.actions import ACTIONS, Action
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy

Schema = dict[str, Any]

_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}


class _AsWritten(GenerateJsonSchema):
    """Defaults as a user would write them, and not as the models hold them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        found = super().default_schema(schema)
        default = found.pop("default", None)
        if found.get("type") == "string" and isinstance(default, int | float):
            default = format_duration(default)
        return found if default is None or isinstance(default, dict) else found | {"default": default}


class _WithoutNull(_AsWritten):
    """The policy refuses a key that has no value."""

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])


def policy_schema() -> Schema:
    return _DIALECT | _schema_of(Policy, _WithoutNull)


def event_schema() -> Schema:
    rules = [
        {"if": {"properties": {"action": {"const": name}}}, "then": _rules_of(action)}
        for name, action in ACTIONS.items()
    ]
    return _DIALECT | _schema_of(Event) | {"allOf": rules}


def submission_schema() -> Schema:
    """The body of an HTTP request. Its manifests can stand in for other keys, so no action's rules are stated."""
    schema = _schema_of(Event)
    schema["properties"]["manifests"] = {
        "type": "array",
        "items": {"type": "object"},
        "description": "For environment.* and snow.*: the desired objects, in place of params.manifests.",
    }
    return schema


def _rules_of(action: Action) -> Schema:
    params = _schema_of(action.params)
    required = ["name"] * action.request + ["params"] * bool(params.get("required"))
    rules: Schema = {"properties": {"params": params}, "required": required}
    if action.namespaced:
        named = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
        rules |= {"if": named, "then": {"properties": {"namespace": {"type": "string"}}, "required": ["namespace"]}}
    elif action.namespaced is False:
        rules["properties"]["namespace"] = {"type": "null"}
    return rules


def _schema_of(model: type[BaseModel], generator: type[GenerateJsonSchema] = _AsWritten) -> Schema:
    """Without references, so that it can be set inside another schema."""
    schema = model.model_json_schema(schema_generator=generator)
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(each) for each in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inline(definitions[node["$ref"].rpartition("/")[2]] | {k: node[k] for k in node if k != "$ref"})
        return {key: inline(value) for key, value in node.items()}

    return dict(inline(schema))
