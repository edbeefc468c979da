import json
import re

from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import validate
from deadhead.schema.json_schemas import event_schema, policy_schema
from deadhead.schema.policy import Policy


def defaults(schema):
    return {key: each["default"] for key, each in schema["properties"].items() if "default" in each}


def test_the_event_schema_states_each_action_and_its_params():
    schema = event_schema()
    rules = {rule["if"]["properties"]["action"]["const"]: rule["then"] for rule in schema["allOf"]}

    assert schema["properties"]["action"]["enum"] == list(rules) == list(ACTIONS)
    assert (schema["required"], schema["additionalProperties"]) == (["action"], False)
    assert {"dryRun", "idempotencyKey"} < schema["properties"].keys()
    assert rules["shoot.retire"]["properties"]["params"]["properties"]["now"]["type"] == "boolean"
    assert rules["environment.prune"]["required"] == ["name", "params"]
    assert "$ref" not in json.dumps(schema)
    pattern = schema["properties"]["namespace"]["anyOf"][0]["pattern"]
    assert [bool(re.search(pattern, name)) for name in ("apps", "Apps", "a/b")] == [True, False, False]


def test_the_policy_schemas_defaults_can_be_written_into_a_policy_and_change_nothing():
    sections = policy_schema()["properties"]
    names = ("budget", "pods", "applications", "environments", "watch", "retention", "ttl")

    spelled_out = validate(Policy, {name: defaults(sections[name]) for name in names}, "policy")

    assert spelled_out == validate(Policy, {name: {} for name in names}, "policy")
    assert defaults(sections["budget"])["per"] == "1h"
    assert sections["shoots"]["required"] == ["namespaces"]
    assert '"null"' not in json.dumps(sections)


def test_a_fields_docstring_describes_it_also_where_it_is_inherited():
    rule = policy_schema()["properties"]["rules"]["items"]["properties"]
    assert rule["warnFor"]["description"].startswith("Nothing goes until") and "CEL" in rule["when"]["description"]
