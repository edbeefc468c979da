"""Which rules and manifests are refused, and with what words. Those that pass survive being published."""

import json

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import built_in_rules
from tests.commands import in_process
from tests.unit.expiry.manifests import manifest, rule


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"rules": [{"name": "r", "kinds": ["cm"], "after": "1d"}]}, "selects every object"),
        ({"rules": [{"name": "r", "kinds": ["cm"], "after": "1d", "when": "true"}]}, "selects every object"),
        ({"rules": [rule(kinds=["*"])]}, "there is no wildcard"),
        ({"rules": [rule(kinds=["all"])]}, "there is no wildcard"),
        ({"rules": [rule(selector=None)]}, "rules.0.selector: has no value"),
        ({"rules": [rule(when="")]}, "rules.0.when: is blank"),
        ({"rules": [rule(since="1 + 1")]}, "not a time"),
        ({"rules": [rule(), rule()]}, "two rules are named r"),
        ({"rules": [rule(clusters=["defualt"])]}, "did you mean default"),
        ({"rules": [rule(empty=True)]}, "is for `kinds: [Namespace]`"),
        ({"rules": [rule(keepNewest=0)]}, "keepNewest: Input should be greater than or equal to 1"),
        ({"rules": [rule(groupBy="object.metadata.name")]}, "groupBy: needs `keepNewest`"),
        ({"rules": [rule(keepNewest=1, groupBy="[1]")]}, "not a string, a whole number or a boolean"),
        ({"rules": [rule(keepNewest=1, groupBy="object.metadata.?labls.app.orValue('')")]}, "did you mean labels"),
        ({"rules": [rule(dangling=True)]}, "dangling: is for Services"),
        ({"rules": [rule(dangling=True, kinds=["services.serving.knative.dev"])]}, "dangling: is for Services"),
        ({"rules": [rule(dangling=True, kinds=["svc"], since="now")]}, "first seen without its target"),
        ({"rules": [rule(dangling=True, kinds=["svc"], owned=True)]}, "never counts as dangling"),
        ({"rules": [{"use": "failed-pod"}]}, "did you mean failed-pods"),
        ({"shoots": {"namespaces": ["a"], "rules": [{"name": "r"}]}}, "needs `maxAge` or `keep: true`"),
        ({"shoots": {"namespaces": ["a"]}}, "maxAge: is required"),
        ({"ttl": {"rulesFile": "janitor.json"}}, "_context.pvc_is_mounted does not exist"),
    ],
)
def test_policy_check_refuses_a_rule_that_cannot_be_meant(tmp_path, policy, complaint):
    # Only the last case names this rule file.
    janitor_rule = {
        "id": "a",
        "resources": ["persistentvolumeclaims"],
        "jmespath": "!(_context.pvc_is_mounted)",
        "ttl": "1d",
    }
    (tmp_path / "janitor.json").write_text(json.dumps({"rules": [janitor_rule]}))
    (tmp_path / "policy.yaml").write_text(json.dumps(policy))

    command = in_process("policy", "check", tmp_path / "policy.yaml")

    assert command.status == 2
    assert complaint in command.stderr


@pytest.mark.parametrize(
    ("budget", "complaint"),
    [
        ("20", "budget: Input should be a valid integer"),
        (-1, "budget: Input should be greater than or equal to 0"),
        ({"pods": "3"}, "budget.pods: Input should be a valid integer"),
        ({"pod": 3}, "budget.pod: unknown key (did you mean pods?)"),
    ],
)
def test_a_bad_budget_gets_one_complaint(budget, complaint):
    with pytest.raises(InvalidInput) as refusal:
        validate(Policy, {"rules": [rule(budget=budget)]}, "it")
    assert str(refusal.value) == f"it: rules.0.{complaint}"


@pytest.mark.parametrize(
    ("obj", "complaint"),
    [
        (manifest("namespace"), "write Namespace"),
        (manifest("Configmap"), "write ConfigMap"),
        (manifest("Release") | {"apiVersion": "helm.sh/v3"}, "give the release's records"),
        (manifest("ConfigMap", creationTimestamp="2020-01-01"), "needs metadata.creationTimestamp as a time"),
        (manifest("ConfigMap", creationTimestamp="2020-13-01T00:00:00Z"), "needs metadata.creationTimestamp as a time"),
        (manifest("ConfigMap", deletionTimestamp=5), "needs metadata.deletionTimestamp as a time"),
    ],
)
def test_policy_test_refuses_what_no_cluster_could_hold(tmp_path, obj, complaint):
    (tmp_path / "policy.yaml").write_text(json.dumps({"rules": [rule()]}))

    command = in_process("policy", "test", "-", "--policy", tmp_path / "policy.yaml", stdin=json.dumps(obj).encode())

    assert command.status == 2
    assert complaint in command.stderr
    assert "standard input:1" in command.stderr


def test_a_published_policy_keeps_its_rules():
    freeze = {"freezes": [{"from": "2030-01-01", "until": "2030-01-02"}]}
    rules = [{"use": name, "budget": {"pods": 3}, "schedule": freeze} for name in built_in_rules()]
    policy = validate(Policy, {"rules": rules, "ttl": {"warnFor": "1h"}}, "it")

    read_back = validate(Policy, policy.published(), "it", published=True)

    assert read_back.digest == policy.digest
