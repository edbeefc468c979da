"""The manual's reference is complete and up to date, and `deadhead init` writes a policy that works."""

import json
import re

import jsonschema
import pytest
import yaml

from compose.generator.reference import reference_pages
from deadhead.schema.json_schemas import EXAMPLES, policy_schema
from deadhead.schema.policy import load_policy
from tests.harness import deadhead
from tests.policies import ROOT, policies, written_to
from tests.unit.test_command_help import all_commands
from tests.unit.test_json_schemas import keys_without

VALIDATOR = jsonschema.Draft202012Validator(policy_schema())


def test_the_committed_reference_is_the_one_that_is_generated():
    for path, text in reference_pages().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make generate`"


def test_every_key_has_an_example():
    shared = re.compile(r"\.(mode|schedule|clusterSelector)(\.|$)|^policy\.shoots\.rules\.")
    # The keys that every section and every rule share have their example at their first place.
    assert [key for key in keys_without("examples", policy_schema()) if not shared.search(key)] == []
    reference = (ROOT / "docs/reference/policy.md").read_text()
    assert len(re.findall(r"^- (Default|Required)", reference, re.MULTILINE)) == reference.count("\n- Example: ")


def test_the_examples_are_a_valid_policy(tmp_path):
    assert written_to(tmp_path, EXAMPLES.read_text()).enforcing
    VALIDATOR.validate(yaml.safe_load(EXAMPLES.read_text()))


def test_every_argument_and_flag_is_explained():
    unexplained = [(path, flag.name) for path, command in all_commands() for flag in command.params if not flag.help]

    assert unexplained == []


def test_the_guide_for_on_call_has_one_entry_for_each_alert():
    [group] = yaml.safe_load((ROOT / "compose/chart/files/alerts.yaml").read_text())["groups"]
    entries = re.findall(r"^### (Deadhead\w+)$", (ROOT / "docs/guides/on-call.md").read_text(), re.MULTILINE)

    assert sorted(entries) == sorted(rule["alert"] for rule in group["rules"])


@pytest.mark.parametrize("uses_the_examples", [False, True])
def test_init_writes_a_dry_run_that_editors_can_check(tmp_path, uses_the_examples):
    assert deadhead("init", cwd=tmp_path).status == 0
    file = tmp_path / "deadhead.yaml"
    schema_line, _, text = file.read_text().partition("\n")
    if uses_the_examples:
        file.write_text(re.sub(r"^( *)# ", r"\1", text, flags=re.MULTILINE))

    policy = load_policy(file)

    assert not policy.enforcing
    assert len(policy.rules) == (3 if uses_the_examples else 1)
    schema_file = tmp_path / schema_line.removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(schema_file.read_text()))


@pytest.mark.parametrize(
    ("name", "cause"), [("deadhead.yaml", "exists already"), ("no/such.yaml", "No such file or directory")]
)
def test_init_names_why_it_cannot_write_and_replaces_nothing(tmp_path, name, cause):
    (tmp_path / "deadhead.yaml").write_text("mine")

    command = deadhead("init", name, cwd=tmp_path)

    assert command.status == 2
    assert cause in command.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"deadhead.yaml": "mine"}


@pytest.mark.parametrize("text", list(policies()))
def test_the_schema_accepts_every_policy_of_the_docs(text):
    # An editor reads a date as text, and PyYAML would not.
    as_json = json.dumps(yaml.safe_load(text), default=str)

    VALIDATOR.validate(json.loads(as_json))
