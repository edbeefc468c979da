"""How rules judge an object, alone and beside each other, as `deadhead policy test` shows it."""

import pytest

from tests.unit.expiry.manifests import LATELY, manifest, rule


@pytest.mark.parametrize(
    ("keys", "outcome", "words"),
    [
        *(({"kinds": [kind]}, "would-delete", "from its creation") for kind in ("ConfigMap", "configmaps", "CM")),
        ({"after": "10d"}, "kept", "expires at 2099-01-11T00:00:00Z"),
        ({"when": "object.nope == 1"}, "kept", 'rule r fails on it: Key not found in map: "nope"'),
        ({"when": "object.metadata.name"}, "kept", "it gives str, not a boolean"),
        ({"when": "object.metadata.name == 'y'"}, "kept", "rule r does not match: `when` is false"),
        ({"when": "namespaceObject.metadata.name == 'shop'"}, "would-delete", "first seen to match"),
        ({"namespaceSelector": "tier=dev"}, "kept", "the namespace's labels do not match"),
        ({"excludeNamespaces": ["sh*"]}, "kept", "`excludeNamespaces` leave it out"),
        ({"since": f"timestamp('{LATELY}')"}, "kept", "from the time that `since` gives"),
        *(
            ({"since": since}, "kept", "gives no timestamp")
            for since in ("'2020-01-01'", "dyn(5)", "dyn(null)", "'0001-01-01T00:00:00Z'")
        ),
        ({"warnFor": "2d"}, "would-delete", "first it is warned; to be deleted at 2099-01-12T00:00:00Z"),
        ({"approval": True}, "would-delete", "`deadhead approve configmap/x -n shop`"),
        ({"budget": {"pods": 0}}, "would-delete", "its rule's objects budget lets 0"),
        ({"budget": 0}, "would-delete", "its rule's objects budget lets 0"),
        ({"schedule": {"windows": ["Mon"]}}, "held", "it opens at 2099-01-12T00:00:00Z"),
    ],
)
def test_each_key_of_a_rule_shapes_the_outcome_and_the_reason(judge, keys, outcome, words):
    result = judge({"rules": [rule(**keys)]}, manifest("ConfigMap"))

    assert result["outcome"] == outcome
    assert words in result["reason"]


@pytest.mark.parametrize(
    "when",
    [
        "object.metadata.name == 'x'",
        "object.metadata.name == 'y' // or not",
        "object.spec.size > 1",
        "has(object.spec.empty)",
        "!has(object.spec.empty)",
        "object.spec.empty == null",
        "object.nope == 1",
        "object.spec.size",
    ],
)
def test_a_rule_judges_the_same_beside_others_that_do_not_match(judge, when):
    # With several rules, their conditions are first evaluated together, which must not change any verdict.
    obj = manifest("ConfigMap", {"size": 2, "empty": None})
    false_conditions = ("size(object.spec) == 9", "object.kind == 'Pod'", "object.metadata.name == 'z'")
    others = [rule(name=f"other-{index}", when=condition) for index, condition in enumerate(false_conditions)]

    alone = judge({"rules": [rule(when=when)]}, obj)
    beside_others = judge({"rules": [rule(when=when), *others]}, obj)

    assert beside_others["outcome"] == alone["outcome"]
    assert alone["reason"] in beside_others["reason"]


LATER = rule(name="later", after="20d")
BROKEN = rule(name="broken", when="object.nope")


def test_the_rule_with_the_earliest_time_wins(judge):
    result = judge({"rules": [LATER, BROKEN, rule(name="earliest")]}, manifest("ConfigMap"))

    assert result["rule"] == "earliest"


def test_a_rule_in_dry_run_never_wins_over_one_that_enforces_and_the_reason_shows_the_others(judge):
    result = judge({"rules": [LATER, BROKEN, rule(mode="dry-run")]}, manifest("ConfigMap"))

    assert (result["outcome"], result["rule"], result["due"]) == ("kept", "later", "2099-01-21T00:00:00Z")
    assert "rule broken fails on it" in result["reason"]
    assert "in dry run, it expired" in result["reason"]


@pytest.mark.parametrize(
    ("value", "outcome"),
    [(value, "would-delete") for value in ("0", "0s", "1.5h", "2days", "1w1d", "2099-01-09")]
    + [(value, "kept") for value in ("2w", "1M", "1y2d", "7", "", "forever", "2099-01-10T000001Z")],
)
def test_kyvernos_label_expires_an_object_only_where_the_policy_names_that_format(judge, value, outcome):
    obj = manifest("ConfigMap", labels={"cleanup.kyverno.io/ttl": value})

    assert judge({"ttl": {"formats": ["kyverno"]}}, obj)["outcome"] == outcome
    assert judge({"ttl": {}}, obj)["outcome"] == "kept"


@pytest.mark.parametrize(
    ("shoot", "deciding_rule", "outcome"),
    [
        (manifest("Shoot", {"purpose": "production"}, namespace="garden-ci"), "production", "kept"),
        (manifest("Shoot", {}, namespace="garden-ci"), "production", "kept"),
        (manifest("Shoot", {"purpose": "a"}, namespace="garden-ci"), "ci", "would-delete"),
        (manifest("Shoot", {"purpose": "a"}, namespace="garden-dev"), "shoot.unmatched", "kept"),
    ],
)
def test_the_first_shoot_rule_decides_and_an_error_does_not_fall_through(judge, shoot, deciding_rule, outcome):
    # The first rule fails on a shoot that has no purpose.
    production = {"name": "production", "when": "object.spec.purpose == 'production'", "keep": True}
    rules = [production, {"name": "ci", "namespaces": ["garden-ci"], "maxAge": "4h"}]

    result = judge({"shoots": {"namespaces": ["garden-*"], "rules": rules}}, shoot)

    assert (result["rule"], result["outcome"]) == (deciding_rule, outcome)
