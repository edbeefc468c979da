"""What each built-in rule and each example of the docs takes, and what it spares."""

import re
from pathlib import Path

import pytest
import yaml

from deadhead.base.times import DAY, HOUR, format_time, parse_time
from deadhead.schema.policy.rules import built_in_rules
from tests.commands import in_process
from tests.unit.expiry.manifests import AT, LATELY, LONG_AGO, manifest, owned_by, pod, terminated

RULES_PAGE = (Path(__file__).parents[3] / "docs/rules.md").read_text()
# The page's last block of YAML is the policy under "Examples".
EXAMPLES = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", RULES_PAGE, re.S)[-1])
PULLING = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}


def job(condition, at, **more):
    status = {"conditions": [{"type": condition, "status": "True", "lastTransitionTime": at}]}
    return manifest("Job", status=status, **more)


def initialising(container_status=None):
    """Make a Pending pod whose init container runs."""
    pending = pod("Pending", container_status)
    pending["status"]["initContainerStatuses"] = [{"state": {"running": {"startedAt": LONG_AGO}}}]
    return pending


def managed_copies(obj):
    """Copy an object with the marks of Flux, of Argo CD, and of what may be Argo CD 2."""
    group, _, _ = obj["apiVersion"].rpartition("/")
    marks_of_managers = (
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "a"}},
        {"annotations": {"argocd.argoproj.io/tracking-id": f"a:{group}/{obj['kind']}:shop/x"}},
        {"labels": {"app.kubernetes.io/instance": "a"}},
    )
    return [obj | {"metadata": obj["metadata"] | marks} for marks in marks_of_managers]


# For each built-in rule: the objects that it takes, and those that it spares.
CASES = {
    "finished-jobs": (
        [job("Complete", LONG_AGO), job("Failed", LONG_AGO)],
        [
            job("Complete", LATELY),
            job("Suspended", LONG_AGO),
            manifest("Job"),
            job("Complete", LONG_AGO, **owned_by("CronJob")),
            job("Complete", LONG_AGO, spec={"ttlSecondsAfterFinished": 9}),
        ],
    ),
    "failed-pods": (
        [
            pod("Failed", terminated(LONG_AGO)),
            pod("Failed", terminated(None), "UnexpectedAdmissionError", **owned_by("Job")),
        ],
        [
            pod("Failed", terminated(LATELY)),
            pod("Failed", terminated(LONG_AGO), **owned_by("Job")),
            pod("Failed", reason="Evicted", **owned_by("Node")),
            pod("Running"),
        ],
    ),
    "succeeded-pods": (
        [pod("Succeeded", terminated(LONG_AGO, 0))],
        [pod("Succeeded", terminated(LATELY, 0)), pod("Succeeded", **owned_by("Workflow", controller=False))],
    ),
    "unpullable-pods": (
        [pod("Pending", PULLING)],
        [pod("Pending"), pod("Pending", PULLING, **owned_by("ReplicaSet")), initialising(PULLING)],
    ),
    "pending-pods": (
        [pod("Pending"), pod("Pending") | {"spec": {"schedulerName": "default-scheduler"}}],
        [
            pod("Running"),
            initialising(),
            pod("Pending") | {"spec": {"schedulingGates": [{"name": "a"}]}},
            pod("Pending") | {"spec": {"schedulerName": "volcano"}},
            manifest("Pod", status={"phase": "Pending", "nominatedNodeName": "node-1"}),
        ],
    ),
    "orphaned-replicasets": (
        [manifest("ReplicaSet", {"replicas": 0})],
        [manifest("ReplicaSet"), manifest("ReplicaSet", {"replicas": 0}, **owned_by("Deployment"))],
    ),
    "released-volumes": (
        [manifest("PersistentVolume", status={"phase": "Released"})],
        [
            manifest("PersistentVolume", status={"phase": "Available"}),
            manifest("PersistentVolume", {"persistentVolumeReclaimPolicy": "Delete"}, {"phase": "Released"}),
        ],
    ),
    "stale-leases": (
        [manifest("Lease", {"renewTime": LONG_AGO.replace("Z", ".000001Z")})],
        [
            manifest("Lease"),
            manifest("Lease", {"renewTime": LATELY}),
            manifest("Lease", {"renewTime": LONG_AGO, "leaseDurationSeconds": 10 * DAY}),
            manifest("Lease", {"renewTime": LONG_AGO}, **owned_by("Node", controller=False)),
        ],
    ),
    "empty-namespaces": (
        [manifest("Namespace")],
        [manifest("Namespace", name="default"), manifest("Namespace", name="kube-public")],
    ),
}


@pytest.mark.parametrize("name", built_in_rules())
def test_each_built_in_rule_takes_and_spares_the_same_by_its_name_and_as_a_printed_copy(judge, name):
    taken, spared = CASES[name]
    spared = spared + managed_copies(taken[0])
    printed_copy = yaml.safe_load(in_process("policy", "rules", name).stdout)

    for rules in ([{"use": name}], printed_copy):
        results = [judge({"rules": rules}, obj) for obj in taken + spared]

        assert [result["outcome"] for result in results] == ["would-delete"] * len(taken) + ["kept"] * len(spared)
        assert results[0]["rule"] == name
        assert not any("fails on it" in result["reason"] for result in results)


@pytest.mark.parametrize(("held_for", "outcome"), [(6 * HOUR, "kept"), (15, "would-delete")])
def test_a_lease_is_not_stale_while_it_is_held(judge, held_for, outcome):
    policy = {"rules": [{"use": "stale-leases", "after": "1h"}]}
    renewed = format_time(parse_time(AT) - 2 * HOUR)
    lease = manifest("Lease", {"renewTime": renewed, "leaseDurationSeconds": held_for})

    assert judge(policy, lease)["outcome"] == outcome


def test_exclusions_add_to_those_of_a_built_in_rule(judge):
    policy = {"rules": [{"use": "empty-namespaces", "excludeNamespaces": ["x"]}]}
    excluded = ["x", "default", "kube-node-lease", "kube-flannel"]

    outcomes = {name: judge(policy, manifest("Namespace", name=name))["outcome"] for name in [*excluded, "shop"]}

    assert outcomes == dict.fromkeys(excluded, "kept") | {"shop": "would-delete"}


def test_a_namespace_is_empty_while_it_holds_only_what_every_namespace_is_given(judge):
    policy = {"rules": [{"use": "empty-namespaces"}]}
    namespace = manifest("Namespace", name="shop")
    given = [
        manifest("ServiceAccount", name="default"),
        manifest("ConfigMap", name="kube-root-ca.crt"),
        manifest("Event"),
    ]

    assert judge(policy, namespace, *given)["outcome"] == "would-delete"
    assert "it holds Secret shop/x" in judge(policy, namespace, *given, manifest("Secret"))["reason"]


@pytest.mark.parametrize(
    ("rule", "obj"),
    [
        ("pod.stale", pod("Failed", reason="Evicted")),
        ("killed-for-memory", pod("Failed", terminated(LATELY, 137))),
        ("crash-looping", pod("Running", {"restartCount": 50})),
        ("pending-pods", pod("Pending")),
        ("pod.stuck", pod("Running", deletionTimestamp=LONG_AGO)),
        ("day-old-pods", pod("Running", namespace="sandbox", **owned_by("ReplicaSet"))),
        ("bare-pods", pod("Running", namespace="strict")),
        ("long-running-job-pods", pod("Running", labels={"batch.kubernetes.io/job-name": "a"}, **owned_by("Job"))),
        ("scaled-to-zero", manifest("Deployment", {"replicas": 0})),
        ("scaled-to-zero", manifest("StatefulSet", {"replicas": 0})),
        ("ttl.annotation", manifest("ConfigMap", annotations={"janitor/ttl": "1d"})),
        ("ttl.kyverno", manifest("ConfigMap", labels={"cleanup.kyverno.io/ttl": "2099-01-09T180000Z"})),
        ("expired-exceptions", manifest("PolicyException", labels={"expires": "2099-01-09"})),
        ("stale-leases", manifest("Lease", {"renewTime": format_time(parse_time(AT) - 2 * HOUR)})),
        ("unbound-volumes", manifest("PersistentVolume", status={"phase": "Available"})),
        (None, pod("Running", {"ready": True})),
        (None, manifest("Deployment", {"replicas": 1})),
        (None, manifest("PersistentVolume", status={"phase": "Bound"})),
    ],
)
def test_the_documented_examples_take_what_their_names_say(judge, rule, obj):
    result = judge(EXAMPLES, obj)

    assert result["rule"] == rule
    assert result["outcome"] == ("would-delete" if rule else "kept")


@pytest.mark.parametrize("name", [name for name, rule in built_in_rules().items() if "since" in rule])
def test_a_built_in_rule_says_in_words_from_when_it_counts(judge, name):
    [taken, *_], _spared = CASES[name]

    assert " from when it " in judge({"rules": [{"use": name}]}, taken)["reason"]
    with_own_since = {"use": name, "since": f"timestamp('{LONG_AGO}')"}
    assert "from the time that `since` gives" in judge({"rules": [with_own_since]}, taken)["reason"]
