"""The JSON Schemas that editors and senders get for the policy and the event."""

import json
import re
from itertools import product

import pytest
from jsonschema import Draft202012Validator

from deadhead.base.errors import InvalidInput
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.json_schemas import event_schema, policy_schema
from deadhead.schema.policy import Policy


def defaults(schema):
    return {key: field["default"] for key, field in schema["properties"].items() if "default" in field}


def keys_without(part, schema, path="policy"):
    for key, field in schema.get("properties", {}).items():
        if not field.get(part):
            yield f"{path}.{key}"
        yield from keys_without(part, field, f"{path}.{key}")
    for inner in (schema.get("items"), schema.get("additionalProperties"), *schema.get("oneOf", ())):
        if isinstance(inner, dict):
            yield from keys_without(part, inner, path)
    for inner in schema.get("patternProperties", {}).values():
        yield from keys_without(part, inner, path)


def test_the_event_schema_states_each_action_and_its_params():
    schema = event_schema()
    by_action = {clause["if"]["properties"]["action"]["const"]: clause["then"] for clause in schema["allOf"]}

    assert schema["properties"]["action"]["enum"] == list(by_action) == list(ACTIONS)
    assert by_action["shoot.retire"]["properties"]["params"]["properties"]["now"]["type"] == "boolean"
    assert by_action["environment.prune"]["required"] == ["name", "params"]


def test_the_event_schema_has_the_keys_as_senders_write_them_and_allows_no_others():
    schema = event_schema()

    assert schema["required"] == ["action"]
    assert schema["additionalProperties"] is False
    assert {"dryRun", "idempotencyKey"} < schema["properties"].keys()


@pytest.mark.parametrize(
    ("action", "params"),
    [
        ("object.explain", {"kind": "cm"}),
        ("object.postpone", {"kind": "cm", "for": "1d"}),
        ("rejection.write", {"kind": "cm"}),
        ("environment.apply", {"manifests": "0" * 64}),
        ("pods.collect", {}),
        ("shoot.retire", {"now": False}),
        ("shoot.retire", {"now": True}),
        ("object.expire", {"kind": "ConfigMap", "now": True}),
    ],
)
def test_the_event_schema_requires_the_keys_that_the_validator_does(action, params):
    schema = Draft202012Validator(event_schema())
    choices = [({}, {key: None}, {key: "a"}) for key in ("name", "namespace", "uid")]

    def is_valid(event):
        try:
            return bool(validate(Event, event, "event"))
        except InvalidInput:
            return False

    events = [
        {"action": action, "params": params} | name | namespace | uid for name, namespace, uid in product(*choices)
    ]

    assert any(map(is_valid, events))
    assert [event for event in events if schema.is_valid(event) != is_valid(event)] == []


def test_the_event_schema_has_no_references():
    assert "$ref" not in json.dumps(event_schema())


def test_the_event_schema_states_the_form_of_a_namespace():
    pattern = event_schema()["properties"]["namespace"]["anyOf"][0]["pattern"]

    assert re.search(pattern, "apps")
    assert not re.search(pattern, "Apps")
    assert not re.search(pattern, "a/b")


def test_the_policy_schemas_defaults_can_be_written_into_a_policy_and_change_nothing():
    sections = policy_schema()["properties"]
    names = ("budget", "pods", "applications", "environments", "watch", "retention", "ttl")

    spelled_out = validate(Policy, {name: defaults(sections[name]) for name in names}, "policy")

    assert spelled_out == validate(Policy, {name: {} for name in names}, "policy")
    assert defaults(sections["budget"])["per"] == "1h"


def test_the_policy_schema_names_required_keys_and_allows_no_null():
    sections = policy_schema()["properties"]

    assert sections["shoots"]["required"] == ["namespaces"]
    assert '"null"' not in json.dumps(sections)


def test_a_fields_docstring_describes_it_also_where_it_is_inherited():
    rule = policy_schema()["properties"]["rules"]["items"]["properties"]

    assert rule["warnFor"]["description"].startswith("Nothing goes until")
    assert "CEL" in rule["when"]["description"]  # This field comes from the base class.


def test_every_key_of_the_policy_has_a_description():
    assert list(keys_without("description", policy_schema())) == []
