"""The keys that a policy may have, for the chart's own check.

After a change to the policy's schema, run:

    python -m tests.e2e.compose.policy_keys > compose/chart/files/policy-keys.json
"""

import json

from deadhead.schema.json_schemas import policy_schema


def keys_of(schema):
    """Map each key to the keys below it. `*` stands for any key, and a list has the keys of its items."""
    found = {name: keys_of(inner) for name, inner in schema.get("properties", {}).items()}
    for values in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        if isinstance(values, dict):
            found["*"] = keys_of(values)
    for alternative in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if alternative:
            found |= keys_of(alternative)
    return found


def policy_keys():
    return keys_of(policy_schema())


if __name__ == "__main__":
    print(json.dumps(policy_keys(), indent=1, sort_keys=True))
