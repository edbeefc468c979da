"""The JSON Schemas of the event and the policy, made from the models that check them."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from deadhead.base.documents import read_file
from deadhead.base.times import format_duration
from deadhead.schema.actions import ACTIONS, Action
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.policy.expiry import ExpireParams

Schema = dict[str, Any]

EXAMPLES = Path(__file__).parent / "policy" / "examples.yaml"
_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}


class _AsWritten(GenerateJsonSchema):
    """Generates a schema whose defaults are as a user would write them, and not as the models hold them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        field_schema = super().default_schema(schema)
        default = field_schema.pop("default", None)
        # A nested model shows the defaults of its own fields.
        if default is None or isinstance(default, dict):
            return field_schema
        is_duration = field_schema.get("type") == "string" and isinstance(default, int | float)
        if is_duration:
            default = format_duration(default)
        return field_schema | {"default": default}


class _WithoutNull(_AsWritten):
    """Generates a schema that allows `null` nowhere, because the policy refuses a key that has no value."""

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])


def policy_schema() -> Schema:
    """Build the schema of the policy file, in which each key has its description and an example."""
    schema = _schema_of(Policy, _WithoutNull)
    _add_examples(schema, [example_policy()])
    return _DIALECT | schema


def example_policy() -> dict[str, Any]:
    """Read the policy that has every key."""
    [document] = read_file(EXAMPLES)
    return dict(document.value)


def _add_examples(schema: Schema, values: list[Any]) -> None:
    """Give each key below `schema` an example, which is the first value that it has in any of `values`."""
    mappings = [value for value in values if isinstance(value, dict)]
    for key, key_schema in schema.get("properties", {}).items():
        examples = [mapping[key] for mapping in mappings if key in mapping]
        if examples:
            key_schema["examples"] = examples[:1]
        _add_examples(key_schema, examples)

    if "items" in schema:
        _add_examples(schema["items"], [item for value in values if isinstance(value, list) for item in value])
    for entry_schema in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        if isinstance(entry_schema, dict):
            _add_examples(entry_schema, [entry for mapping in mappings for entry in mapping.values()])
    for alternative in schema.get("oneOf", ()):
        _add_examples(alternative, values)


def event_schema() -> Schema:
    """Build the schema of an event, with an `if` and a `then` for what each action requires."""
    by_action = [
        {"if": {"properties": {"action": {"const": name}}}, "then": _constraints_of(action)}
        for name, action in ACTIONS.items()
    ]
    return _DIALECT | _schema_of(Event) | {"allOf": by_action}


def submission_schema() -> Schema:
    """Build the schema of an event that is sent over HTTP.

    There, `manifests` can stand in for other keys, so the schema does not state what each action requires.
    """
    schema = _schema_of(Event)
    schema["properties"]["manifests"] = {
        "type": "array",
        "items": {"type": "object"},
        "description": "For environment.* and snow.*: the desired objects, in place of params.manifests.",
    }
    return schema


def _constraints_of(action: Action) -> Schema:
    """State what an event with this action must have: its `params`, and perhaps a name, a namespace and a UID."""
    params = _schema_of(action.params)
    constraints = _having("name") if action.needs_a_name else _having()
    constraints["properties"]["params"] = params
    if params.get("required"):
        constraints["required"].append("params")
    if action.namespaced is False:
        constraints["properties"]["namespace"] = {"type": "null"}

    conditions = [{"if": _having("uid"), "then": _having("name")}]
    if action.namespaced:
        conditions.append({"if": _having("name"), "then": _having("namespace")})
    if "now" in params["properties"]:
        says_now = {"properties": {"now": {"const": True}}, "required": ["now"]}
        needed = _having("name") if action.params is ExpireParams else _having("name", "uid")
        conditions.append({"if": {"properties": {"params": says_now}, "required": ["params"]}, "then": needed})
    return constraints | {"allOf": conditions}


def _having(*keys: str) -> Schema:
    """State that an event has these keys, and that they are not null."""
    return {"properties": {key: {"type": "string"} for key in keys}, "required": list(keys)}


def _schema_of(model: type[BaseModel], generator: type[GenerateJsonSchema] = _AsWritten) -> Schema:
    """Build a model's schema with every `$ref` replaced by its definition, so that it can be set inside another."""
    schema = model.model_json_schema(schema_generator=generator)
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            name = node["$ref"].removeprefix("#/$defs/")
            own_keys = {key: value for key, value in node.items() if key != "$ref"}
            return inline(definitions[name] | own_keys)
        return {key: inline(value) for key, value in node.items()}

    return dict(inline(schema))
