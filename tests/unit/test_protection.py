"""What is protected by the object and the policy alone."""

import pytest

from deadhead.base.times import DAY, HOUR, parse_time
from deadhead.safety.marks import KEEP, KEEP_UNTIL
from deadhead.safety.protection import objection
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import Protect

NOW = parse_time("2030-01-01")
POLICY = Policy(protect=Protect(namespaces=["vault", "prod-*"], allow_kinds=["Namespace", "CustomResourceDefinition"]))


def thing(kind="ConfigMap", namespace="apps", name="x", api_version="v1", **marks):
    metadata = {"name": name, "namespace": namespace, "annotations": marks}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


@pytest.mark.parametrize(
    ("obj", "rule"),
    [
        (thing(), None),
        (thing(**{KEEP: "true"}), "protect.keep"),
        (thing(**{KEEP: "Yes"}), "protect.keep"),
        (thing(**{KEEP: "false"}), None),
        (thing(**{KEEP_UNTIL: "2030-01-02"}), "protect.keep-until"),
        (thing(**{KEEP_UNTIL: "2030-01-01"}), "protect.keep-until"),
        (thing(**{KEEP_UNTIL: "2029-12-31"}), None),
        (thing(**{KEEP_UNTIL: "next week"}), "protect.keep-until"),
        (thing(namespace="kube-system"), "protect.namespace"),
        (thing(namespace="prod-eu"), "protect.namespace"),
        (thing(namespace="preprod-eu"), None),
        (thing("Namespace", None, "vault"), "protect.namespace"),
        (thing("Namespace", None, "preview"), None),
        (thing("PersistentVolumeClaim"), "protect.kind"),
        (thing("Shoot", api_version="core.gardener.cloud/v1beta1"), "protect.kind"),
        (thing("Runtime", api_version="infrastructuremanager.kyma-project.io/v1"), "protect.kind"),
        (thing("Cluster", api_version="cluster.x-k8s.io/v1beta1"), "protect.kind"),
        (thing("Cluster", api_version="postgresql.cnpg.io/v1"), None),
        (thing("Project", None, "kube-system", "project.openshift.io/v1"), "protect.kind"),
        (thing("Secret", name="sh.helm.release.v1.shop.v3"), "protect.helm-record"),
    ],
)
def test_what_is_protected(obj, rule):
    found = objection(POLICY, "environment.prune", obj, NOW)
    assert (found and found.rule) == rule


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
    obj = thing()
    obj["metadata"][place] = {key: value}
    assert bool(objection(POLICY, "object.expire", obj, NOW)) is keeps


def test_a_date_includes_its_whole_day_also_where_the_schedule_is():
    obj = thing(**{KEEP_UNTIL: "2030-01-01"})
    in_the_west = validate(Policy, {"schedule": {"timezone": "America/Los_Angeles"}}, "policy")

    assert objection(POLICY, "object.expire", obj, NOW + DAY - 1).due == NOW + DAY
    assert not objection(POLICY, "object.expire", obj, NOW + DAY)
    assert objection(in_the_west, "object.expire", obj, NOW + DAY).due == NOW + DAY + 8 * HOUR


@pytest.mark.parametrize("namespace", ["kube-system", "kube-public", "kube-node-lease", "our-own"])
def test_no_policy_exposes_kubernetes_namespaces_or_deadheads_own(monkeypatch, namespace):
    monkeypatch.setenv("DEADHEAD_NAMESPACE", "our-own")
    policy = validate(Policy, {"protect": {"namespaces": [], "allowKinds": ["Namespace"]}}, "policy")

    for obj in (thing(namespace=namespace), thing("Namespace", None, namespace)):
        assert objection(policy, "object.expire", obj, NOW).rule == "protect.namespace"
    assert not objection(policy, "object.expire", thing(), NOW)
