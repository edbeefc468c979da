"""`deadhead policy check` warns of what a valid policy says in vain."""

import json

import pytest

from tests.commands import in_process

RULE = {"name": "r", "kinds": ["cm"], "selector": "a=b", "after": "1d"}


@pytest.fixture
def warnings(tmp_path):
    """Give a function that checks a policy, or a team's rules under it, and returns the warnings."""

    def warnings(team_rules=None, **policy):
        (tmp_path / "policy.yaml").write_text(json.dumps(policy))
        (tmp_path / "shop.yaml").write_text(json.dumps({"rules": team_rules}))
        of_the_team = [tmp_path / "shop.yaml", "--owner", "shop"] if team_rules else []
        command = in_process("policy", "check", *of_the_team, "--policy", tmp_path / "policy.yaml")
        assert command.status == 0, command.stderr
        return [line for line in command.stderr.splitlines() if line.startswith("Warning")]

    return warnings


@pytest.mark.parametrize(
    ("word", "kind"),
    [
        ("Namespace", "Namespace"),
        ("pvc", "PersistentVolumeClaim"),
        ("persistentvolumes", "PersistentVolume"),
        ("crd", "CustomResourceDefinition"),
    ],
)
def test_a_rule_for_a_kind_that_nothing_opens_gets_a_warning(warnings, word, kind):
    rule = RULE | {"kinds": ["cm", word]}

    [warning] = warnings(rules=[rule])

    assert f"rule r can never delete a {kind}: add {kind} to the rule's `allowKinds`" in warning
    assert not warnings(rules=[rule | {"allowKinds": [kind]}])
    assert not warnings(rules=[rule], protect={"allowKinds": [kind]})


def test_a_team_is_told_that_only_the_main_policy_opens_a_kind(warnings):
    [warning] = warnings(team_rules=[RULE | {"kinds": ["ns"]}], pods={})

    assert "add Namespace to the main policy's `protect.allowKinds`" in warning


@pytest.mark.parametrize(
    ("key", "sections"),
    [
        ("rules.r", {"rules": [RULE | {"mode": "enforce"}]}),
        ("pods", {"pods": {"mode": "enforce"}}),
        ("clusters.default", {"pods": {}, "clusters": {"default": {"mode": "enforce"}}}),
    ],
)
def test_a_part_that_enforces_in_a_dry_run_policy_gets_a_warning(warnings, key, sections):
    [warning] = warnings(**sections)

    assert f"`{key}.mode: enforce` has no effect" in warning
    assert "at the top of the policy" in warning
    assert not warnings(mode="enforce", **sections)
