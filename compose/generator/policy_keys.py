"""The keys that a policy may have. The chart refuses any other key before Helm changes anything."""

from typing import Any

from deadhead.schema.json_schemas import policy_schema


def policy_keys() -> dict[str, Any]:
    """Return the tree of all keys in the policy's JSON Schema."""
    return _keys_of(policy_schema())


def _keys_of(schema: dict[str, Any]) -> dict[str, Any]:
    """Map each key that `schema` allows to the keys below it. `*` stands for any key."""
    keys = {name: _keys_of(value_schema) for name, value_schema in schema.get("properties", {}).items()}

    # In a mapping such as `clusters`, the user chooses the keys.
    value_schemas = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for value_schema in value_schemas:
        if isinstance(value_schema, dict):
            keys["*"] = _keys_of(value_schema)

    # A list has the keys of its items, and a union has the keys of all its alternatives.
    inner_schemas = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    for inner_schema in inner_schemas:
        if inner_schema:
            keys |= _keys_of(inner_schema)
    return keys
