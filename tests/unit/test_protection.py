"""What is protected by the object and the policy alone."""

import pytest

from deadhead.base.times import DAY, HOUR, parse_time
from deadhead.kube.mark_keys import KEEP, KEEP_UNTIL
from deadhead.safety.protection import protection_of
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import Protect

NOW = parse_time("2030-01-01")
POLICY = Policy(protect=Protect(namespaces=["vault", "prod-*"], allow_kinds=["Namespace", "CustomResourceDefinition"]))


def manifest(kind="ConfigMap", namespace="apps", name="x", api_version="v1", annotations=None):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


@pytest.mark.parametrize(
    ("obj", "rule_id"),
    [
        (manifest(), None),
        (manifest(annotations={KEEP: "true"}), "protect.keep"),
        (manifest(annotations={KEEP: "Yes"}), "protect.keep"),
        (manifest(annotations={KEEP: "false"}), None),
        (manifest(annotations={KEEP_UNTIL: "2030-01-02"}), "protect.keep-until"),
        (manifest(annotations={KEEP_UNTIL: "2030-01-01"}), "protect.keep-until"),
        (manifest(annotations={KEEP_UNTIL: "2029-12-31"}), None),
        (manifest(annotations={KEEP_UNTIL: "next week"}), "protect.keep-until"),
        (manifest(namespace="kube-system"), "protect.namespace"),
        (manifest(namespace="prod-eu"), "protect.namespace"),
        (manifest(namespace="preprod-eu"), None),
        (manifest("Namespace", None, "vault"), "protect.namespace"),
        (manifest("Namespace", None, "preview"), None),
        (manifest("PersistentVolumeClaim"), "protect.kind"),
        (manifest("Shoot", api_version="core.gardener.cloud/v1beta1"), "protect.kind"),
        (manifest("Runtime", api_version="infrastructuremanager.kyma-project.io/v1"), "protect.kind"),
        (manifest("Cluster", api_version="cluster.x-k8s.io/v1beta1"), "protect.kind"),
        (manifest("Cluster", api_version="postgresql.cnpg.io/v1"), None),
        (manifest("Project", None, "kube-system", "project.openshift.io/v1"), "protect.kind"),
        (manifest("Secret", name="sh.helm.release.v1.shop.v3"), "protect.helm-record"),
    ],
)
def test_each_protection_objects_under_its_own_rule_id(obj, rule_id):
    found = protection_of(POLICY, "environment.prune", obj, NOW)
    assert (found.rule if found else None) == rule_id


@pytest.mark.parametrize("place", ["annotations", "labels"])
@pytest.mark.parametrize(
    ("key", "value", "keeps"),
    [
        ("deadhead.io/Keep", "true", True),
        ("deadhead.io/keep", "", True),
        ("deadhead.io/keep", "self", True),
        ("deadhead/keep", "please", True),
        ("deadhead.io/keep", "False", False),
        ("deadhead.io/keepUntil", "2030-06-01", True),
        ("deadhead.io/keep_until", "2030-06-01", True),
        ("deadhead.io/keepUntil", "2029-06-01", False),
        ("helm.sh/resource-policy", "keep", True),
        ("helm.sh/resource-policy", "Keep ", True),
        ("helm.sh/resource-policy", "delete", False),
        ("owner.do-not-delete", "True", True),
        ("owner.do-not-delete", "false", False),
        ("example.com/keep", "true", False),
    ],
)
def test_a_keep_mark_counts_however_it_is_spelt(place, key, value, keeps):
    obj = manifest()
    obj["metadata"][place] = {key: value}
    assert bool(protection_of(POLICY, "object.expire", obj, NOW)) is keeps


def test_a_date_includes_its_whole_day_also_where_the_schedule_is():
    obj = manifest(annotations={KEEP_UNTIL: "2030-01-01"})
    in_the_west = validate(Policy, {"schedule": {"timezone": "America/Los_Angeles"}}, "policy")

    assert protection_of(POLICY, "object.expire", obj, NOW + DAY - 1).due == NOW + DAY
    assert not protection_of(POLICY, "object.expire", obj, NOW + DAY)
    # In winter, midnight comes to Los Angeles eight hours after it does in UTC.
    assert protection_of(in_the_west, "object.expire", obj, NOW + DAY).due == NOW + DAY + 8 * HOUR


@pytest.mark.parametrize("namespace", ["kube-system", "kube-public", "kube-node-lease", "our-own"])
def test_no_policy_exposes_kubernetes_namespaces_or_deadheads_own(monkeypatch, namespace):
    monkeypatch.setenv("DEADHEAD_NAMESPACE", "our-own")
    policy = validate(Policy, {"protect": {"namespaces": [], "allowKinds": ["Namespace"]}}, "policy")

    for obj in (manifest(namespace=namespace), manifest("Namespace", None, namespace)):
        assert protection_of(policy, "object.expire", obj, NOW).rule == "protect.namespace"
    assert not protection_of(policy, "object.expire", manifest(), NOW)
