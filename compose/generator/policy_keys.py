"""The keys that a policy may have. The chart refuses any other key before Helm changes anything."""

from typing import Any

from deadhead.schema.json_schemas import policy_schema


def _keys_of(schema: dict[str, Any]) -> dict[str, Any]:
    """Map each key to the keys below it. `*` stands for any key, and a list has the keys of its items."""
    found = {name: _keys_of(inner) for name, inner in schema.get("properties", {}).items()}
    for values in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        if isinstance(values, dict):
            found["*"] = _keys_of(values)
    for alternative in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if alternative:
            found |= _keys_of(alternative)
    return found


def policy_keys() -> dict[str, Any]:
    return _keys_of(policy_schema())
