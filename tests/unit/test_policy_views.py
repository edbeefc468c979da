"""What is worked out from a policy with no cluster: its readable form, its changes, and verdicts on manifests."""

import json

import pytest

from deadhead.kube.manifests import Manifest
from deadhead.operations.budgets import with_budget_notes
from deadhead.operations.offline import judge_offline
from deadhead.operations.rules import readable_policy
from deadhead.operations.safeguard_changes import safeguard_changes
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, Result

RULE = {"name": "old", "kinds": ["cm"], "namespaces": ["shop"], "after": "2d"}


def policy_of(**sections):
    return validate(Policy, sections, "policy")


@pytest.fixture
def with_teams_rules(tmp_path):
    """Makes a policy in which the team `shop` has the given rules."""

    def make(*rules):
        (tmp_path / "shop.json").write_text(json.dumps({"rules": rules}))
        return policy_of(owners={"from": ["label:team"], "rulesFolder": str(tmp_path)})

    return make


def test_the_readable_policy_has_units_on_durations_and_on_no_other_number():
    sections = {
        "prices": {"cpu": 25, "storage": 0.08},
        "clusters": {"default": {"requestsPerSecond": 2.5}},
        "ttl": {"deleteNotification": "1h30m"},
        "rules": [RULE],
    }

    assert readable_policy(policy_of(**sections)) == sections


def test_the_readable_policy_has_units_in_a_teams_rules(with_teams_rules):
    [team] = readable_policy(with_teams_rules(RULE))["owners"]["rulesFolder"]

    assert team["rules"][0]["after"] == "2d"


def test_a_safeguard_that_a_team_drops_is_a_change(with_teams_rules):
    careful = with_teams_rules(RULE | {"approval": True, "warnFor": "1d"})

    assert sorted(safeguard_changes(careful, with_teams_rules(RULE))) == [
        ("rules.shop:old.approval", "true", "false"),
        ("rules.shop:old.warnFor", "1d", "0s"),
    ]
    assert safeguard_changes(careful, with_teams_rules()) == [
        ("rules.shop:old", "mode: dry-run, warnFor: 1d, approval: true", "absent")
    ]
    assert safeguard_changes(careful, careful) == []


@pytest.mark.parametrize(
    ("section", "settings", "api_version", "kind"),
    [
        ("rules", RULE, "v1", "ConfigMap"),
        ("ttl", {}, "v1", "ConfigMap"),
        ("pods", {}, "v1", "Pod"),
        ("shoots", {"namespaces": ["shop"], "maxAge": "1d"}, "core.gardener.cloud/v1beta1", "Shoot"),
    ],
)
def test_a_cluster_selector_counts_for_manifests_only_if_a_cluster_is_named(section, settings, api_version, kind):
    selecting = settings | {"clusterSelector": "env=dev"}
    policy = policy_of(**{section: [selecting] if section == "rules" else selecting})
    metadata = {
        "name": "a",
        "namespace": "shop",
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "annotations": {"janitor/ttl": "1d"},
    }
    status = {"phase": "Failed", "reason": "Evicted"}
    manifest = Manifest({"apiVersion": api_version, "kind": kind, "metadata": metadata, "status": status}, "a test")

    def outcomes_on(cluster):
        return [result.outcome for result in judge_offline(policy, [manifest], cluster, None)]

    assert outcomes_on(None) == ["would-delete"]
    assert outcomes_on("default") == ["kept"]


@pytest.mark.parametrize(
    ("action", "kind", "budget"),
    [
        ("shoot.retire", "Shoot", "shoots"),
        ("shoot.retire", "Runtime", "shoots"),
        ("object.expire", "Runtime", "objects"),
        ("object.expire", "Pod", "pods"),
    ],
)
def test_a_plan_notes_the_budget_that_the_guard_would_charge(action, kind, budget):
    policy = policy_of(budget={"shoots": 1, "pods": 1, "objects": 1})
    deletion = Result(action=action, cluster="default", kind=kind, outcome=Outcome.WOULD_DELETE, reason="it is old")

    noted, _ = with_budget_notes(policy, [deletion, deletion])

    assert f"the {budget} budget lets 1 of these 2 go" in noted.reason
