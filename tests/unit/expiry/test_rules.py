"""Rules through `deadhead policy test`: the built-in ones, the documented ones, and their edges."""

import json
import re
from pathlib import Path

import pytest
import yaml

from deadhead.base.errors import InvalidInput
from deadhead.base.times import DAY, HOUR, format_time, parse_time
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import built_in_rules
from tests.clock import Clock
from tests.commands import in_process

AT = "2099-01-10T00:00:00Z"
LONG_AGO, LATELY = format_time(parse_time(AT) - 9 * DAY), format_time(parse_time(AT) - HOUR / 2)
PAGE = (Path(__file__).parents[3] / "docs/rules.md").read_text()
EXAMPLES = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", PAGE, re.S)[-1])
VERSIONS = {"Job": "batch/v1", "Lease": "coordination.k8s.io/v1", "PolicyException": "kyverno.io/v2"}
VERSIONS |= dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet"), "apps/v1") | {
    "Shoot": "core.gardener.cloud/v1beta1"
}


def thing(kind, spec=None, status=None, **metadata):
    metadata = {"name": "x", "namespace": "shop", "creationTimestamp": LONG_AGO, **metadata}
    return {
        "apiVersion": VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": metadata,
        "spec": spec or {},
        "status": status or {},
    }


def pod(phase, container=None, reason=None, **metadata):
    status = {
        "phase": phase,
        "startTime": LONG_AGO,
        "containerStatuses": [{"restartCount": 0, "ready": False, **(container or {})}],
    }
    return thing("Pod", status=status | ({"reason": reason} if reason else {}), **metadata)


def job(kind, at, **more):
    return thing("Job", status={"conditions": [{"type": kind, "status": "True", "lastTransitionTime": at}]}, **more)


def ended(at, code=1):
    return {"state": {"terminated": {"finishedAt": at, "exitCode": code}}}


def owner(kind, controller=True):
    return {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "boss", "controller": controller}]}


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", Clock())  # A reason may name the present.

    def judge(policy, *objects, flags=("--at", AT)):
        allowed = {"protect": {"allowKinds": ["Namespace", "PersistentVolume"]}}
        (tmp_path / "policy.yaml").write_text(json.dumps(allowed | policy))
        arguments = "policy", "test", "-", "--policy", tmp_path / "policy.yaml", "-o", "json", *flags
        command = in_process(*arguments, stdin=json.dumps(objects).encode())
        assert command.status != 2, command.stderr
        return next(each for each in command.json["results"] if each["kind"] == objects[0]["kind"])

    return judge


def initialising(container=None):
    """Make a Pending pod whose init container runs."""
    pending = pod("Pending", container)
    pending["status"]["initContainerStatuses"] = [{"state": {"running": {"startedAt": LONG_AGO}}}]
    return pending


PULLING = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
BUILT_IN = {
    "finished-jobs": (
        [job("Complete", LONG_AGO), job("Failed", LONG_AGO)],
        [
            job("Complete", LATELY),
            job("Suspended", LONG_AGO),
            thing("Job"),
            job("Complete", LONG_AGO, **owner("CronJob")),
            job("Complete", LONG_AGO, spec={"ttlSecondsAfterFinished": 9}),
        ],
    ),
    "failed-pods": (
        [pod("Failed", ended(LONG_AGO)), pod("Failed", ended(None), "UnexpectedAdmissionError", **owner("Job"))],
        [
            pod("Failed", ended(LATELY)),
            pod("Failed", ended(LONG_AGO), **owner("Job")),
            pod("Failed", reason="Evicted", **owner("Node")),
            pod("Running"),
        ],
    ),
    "succeeded-pods": (
        [pod("Succeeded", ended(LONG_AGO, 0))],
        [pod("Succeeded", ended(LATELY, 0)), pod("Succeeded", **owner("Workflow", False))],
    ),
    "unpullable-pods": (
        [pod("Pending", PULLING)],
        [pod("Pending"), pod("Pending", PULLING, **owner("ReplicaSet")), initialising(PULLING)],
    ),
    "pending-pods": (
        [pod("Pending"), pod("Pending") | {"spec": {"schedulerName": "default-scheduler"}}],
        [
            pod("Running"),
            initialising(),
            pod("Pending") | {"spec": {"schedulingGates": [{"name": "a"}]}},
            pod("Pending") | {"spec": {"schedulerName": "volcano"}},
            thing("Pod", status={"phase": "Pending", "nominatedNodeName": "node-1"}),
        ],
    ),
    "orphaned-replicasets": (
        [thing("ReplicaSet", {"replicas": 0})],
        [thing("ReplicaSet"), thing("ReplicaSet", {"replicas": 0}, **owner("Deployment"))],
    ),
    "released-volumes": (
        [thing("PersistentVolume", status={"phase": "Released"})],
        [
            thing("PersistentVolume", status={"phase": "Available"}),
            thing("PersistentVolume", {"persistentVolumeReclaimPolicy": "Delete"}, {"phase": "Released"}),
        ],
    ),
    "stale-leases": (
        [thing("Lease", {"renewTime": LONG_AGO.replace("Z", ".000001Z")})],
        [
            thing("Lease"),
            thing("Lease", {"renewTime": LATELY}),
            thing("Lease", {"renewTime": LONG_AGO, "leaseDurationSeconds": 10 * DAY}),
            thing("Lease", {"renewTime": LONG_AGO}, **owner("Node", False)),
        ],
    ),
    "empty-namespaces": (
        [thing("Namespace")],
        [thing("Namespace", name="default"), thing("Namespace", name="kube-public")],
    ),
}


@pytest.mark.parametrize("name", built_in_rules())
def test_each_built_in_rule_takes_and_spares(judge, name):
    taken, spared = BUILT_IN[name]
    group = taken[0]["apiVersion"].rpartition("/")[0]
    gitops = (
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "a"}},
        {"annotations": {"argocd.argoproj.io/tracking-id": f"a:{group}/{taken[0]['kind']}:shop/x"}},
        {"labels": {"app.kubernetes.io/instance": "a"}},
    )
    spared = spared + [taken[0] | {"metadata": taken[0]["metadata"] | marks} for marks in gitops]

    for rules in ([{"use": name}], yaml.safe_load(in_process("policy", "rules", name).stdout)):
        found = [judge({"rules": rules}, each) for each in taken + spared]
        assert [each["outcome"] for each in found] == ["would-delete"] * len(taken) + ["kept"] * len(spared)
        assert found[0]["rule"] == name and not any("fails on it" in each["reason"] for each in found)


def test_a_lease_is_not_stale_while_it_is_held(judge):
    policy, renewed = {"rules": [{"use": "stale-leases", "after": "1h"}]}, format_time(parse_time(AT) - 2 * HOUR)

    def outcome(held_for):
        return judge(policy, thing("Lease", {"renewTime": renewed, "leaseDurationSeconds": held_for}))["outcome"]

    assert [outcome(6 * HOUR), outcome(15)] == ["kept", "would-delete"]


def test_exclusions_add_to_those_of_a_built_in_rule(judge):
    policy = {"rules": [{"use": "empty-namespaces", "excludeNamespaces": ["x"]}]}
    names = "x", "default", "kube-node-lease", "kube-flannel", "shop"

    found = {name: judge(policy, thing("Namespace", name=name))["outcome"] for name in names}

    assert found == dict.fromkeys(names, "kept") | {"shop": "would-delete"}


def test_a_namespace_is_empty_with_only_what_each_has(judge):
    policy, namespace = {"rules": [{"use": "empty-namespaces"}]}, thing("Namespace", name="shop")
    given = thing("ServiceAccount", name="default"), thing("ConfigMap", name="kube-root-ca.crt"), thing("Event")

    assert judge(policy, namespace, *given)["outcome"] == "would-delete"
    assert "it holds Secret shop/x" in judge(policy, namespace, *given, thing("Secret"))["reason"]


@pytest.mark.parametrize(
    ("rule", "obj"),
    [
        ("pod.stale", pod("Failed", reason="Evicted")),
        ("killed-for-memory", pod("Failed", ended(LATELY, 137))),
        ("crash-looping", pod("Running", {"restartCount": 50})),
        ("pending-pods", pod("Pending")),
        ("pod.stuck", pod("Running", deletionTimestamp=LONG_AGO)),
        ("day-old-pods", pod("Running", namespace="sandbox", **owner("ReplicaSet"))),
        ("bare-pods", pod("Running", namespace="strict")),
        ("long-running-job-pods", pod("Running", labels={"batch.kubernetes.io/job-name": "a"}, **owner("Job"))),
        ("scaled-to-zero", thing("Deployment", {"replicas": 0})),
        ("scaled-to-zero", thing("StatefulSet", {"replicas": 0})),
        ("ttl.annotation", thing("ConfigMap", annotations={"janitor/ttl": "1d"})),
        ("ttl.kyverno", thing("ConfigMap", labels={"cleanup.kyverno.io/ttl": "2099-01-09T180000Z"})),
        ("expired-exceptions", thing("PolicyException", labels={"expires": "2099-01-09"})),
        ("stale-leases", thing("Lease", {"renewTime": format_time(parse_time(AT) - 2 * HOUR)})),
        ("unbound-volumes", thing("PersistentVolume", status={"phase": "Available"})),
        (None, pod("Running", {"ready": True})),
        (None, thing("Deployment", {"replicas": 1})),
        (None, thing("PersistentVolume", status={"phase": "Bound"})),
    ],
)
def test_the_documented_examples(judge, rule, obj):
    found = judge(EXAMPLES, obj)
    assert (found["rule"], found["outcome"]) == (rule, "would-delete" if rule else "kept")


def rule(**keys):
    return {"name": "r", "kinds": ["cm"], "namespaces": ["shop"], "after": "1d", **keys}


@pytest.mark.parametrize(
    ("keys", "outcome", "words"),
    [
        *(({"kinds": [each]}, "would-delete", "from its creation") for each in ("ConfigMap", "configmaps", "CM")),
        ({"after": "10d"}, "kept", "expires at 2099-01-11T00:00:00Z"),
        ({"when": "object.nope == 1"}, "kept", 'rule r fails on it: Key not found in map: "nope"'),
        ({"when": "object.metadata.name"}, "kept", "it gives str, not a boolean"),
        ({"when": "object.metadata.name == 'y'"}, "kept", "rule r does not match: `when` is false"),
        ({"when": "namespaceObject.metadata.name == 'shop'"}, "would-delete", "first seen to match"),
        ({"namespaceSelector": "tier=dev"}, "kept", "the namespace's labels do not match"),
        ({"excludeNamespaces": ["sh*"]}, "kept", "`excludeNamespaces` leave it out"),
        ({"since": f"timestamp('{LATELY}')"}, "kept", "from the time that `since` gives"),
        *(
            ({"since": each}, "kept", "gives no timestamp")
            for each in ("'2020-01-01'", "dyn(5)", "dyn(null)", "'0001-01-01T00:00:00Z'")
        ),
        ({"warnFor": "2d"}, "would-delete", "first it is warned; to be deleted at 2099-01-12T00:00:00Z"),
        ({"approval": True}, "would-delete", "`deadhead approve configmap/x -n shop`"),
        ({"budget": {"pods": 0}}, "would-delete", "its rule's objects budget lets 0"),
        ({"budget": 0}, "would-delete", "its rule's objects budget lets 0"),
        ({"schedule": {"windows": ["Mon"]}}, "held", "it opens at 2099-01-12T00:00:00Z"),
    ],
)
def test_one_rule(judge, keys, outcome, words):
    found = judge({"rules": [rule(**keys)]}, thing("ConfigMap"))
    assert found["outcome"] == outcome and words in found["reason"]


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
    subject = thing("ConfigMap", {"size": 2, "empty": None})
    never = ("size(object.spec) == 9", "object.kind == 'Pod'", "object.metadata.name == 'z'")
    others = [rule(name=f"other-{place}", when=each) for place, each in enumerate(never)]
    alone, beside = (judge({"rules": [rule(when=when), *more]}, subject) for more in ([], others))
    assert beside["outcome"] == alone["outcome"] and alone["reason"] in beside["reason"]


def test_the_earliest_wins_but_never_a_dry_run_over_one_that_enforces_and_an_error_is_shown(judge):
    later, broken = rule(name="later", after="20d"), rule(name="broken", when="object.nope")
    assert judge({"rules": [later, broken, rule()]}, thing("ConfigMap"))["rule"] == "r"
    found = judge({"rules": [later, broken, rule(mode="dry-run")]}, thing("ConfigMap"))
    assert (found["outcome"], found["rule"], found["due"]) == ("kept", "later", "2099-01-21T00:00:00Z")
    assert "rule broken fails on it" in found["reason"] and "in dry run, it expired" in found["reason"]


@pytest.mark.parametrize(
    ("value", "outcome"),
    [(each, "would-delete") for each in ("0", "0s", "1.5h", "2days", "1w1d", "2099-01-09")]
    + [(each, "kept") for each in ("2w", "1M", "1y2d", "7", "", "forever", "2099-01-10T000001Z")],
)
def test_kyvernos_label(judge, value, outcome):
    obj = thing("ConfigMap", labels={"cleanup.kyverno.io/ttl": value})
    assert judge({"ttl": {"formats": ["kyverno"]}}, obj)["outcome"] == outcome
    assert judge({"ttl": {}}, obj)["outcome"] == "kept"


@pytest.mark.parametrize(
    ("shoot", "by", "outcome"),
    [
        (thing("Shoot", {"purpose": "production"}, namespace="garden-ci"), "production", "kept"),
        (thing("Shoot", {}, namespace="garden-ci"), "production", "kept"),
        (thing("Shoot", {"purpose": "a"}, namespace="garden-ci"), "ci", "would-delete"),
        (thing("Shoot", {"purpose": "a"}, namespace="garden-dev"), "shoot.unmatched", "kept"),
    ],
)
def test_the_first_shoot_rule_decides_and_an_error_does_not_fall_through(judge, shoot, by, outcome):
    production = {"name": "production", "when": "object.spec.purpose == 'production'", "keep": True}
    rules = [production, {"name": "ci", "namespaces": ["garden-ci"], "maxAge": "4h"}]
    found = judge({"shoots": {"namespaces": ["garden-*"], "rules": rules}}, shoot)
    assert (found["rule"], found["outcome"]) == (by, outcome)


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
        ({"rules": [{"use": "failed-pod"}]}, "did you mean failed-pods"),
        ({"shoots": {"namespaces": ["a"], "rules": [{"name": "r"}]}}, "needs `maxAge` or `keep: true`"),
        ({"shoots": {"namespaces": ["a"]}}, "maxAge: is required"),
        ({"ttl": {"rulesFile": "janitor.json"}}, "_context.pvc_is_mounted does not exist"),
    ],
)
def test_what_policy_check_refuses(tmp_path, policy, complaint):
    janitor = {
        "id": "a",
        "resources": ["persistentvolumeclaims"],
        "jmespath": "!(_context.pvc_is_mounted)",
        "ttl": "1d",
    }
    (tmp_path / "janitor.json").write_text(json.dumps({"rules": [janitor]}))
    (tmp_path / "policy.yaml").write_text(json.dumps(policy))

    command = in_process("policy", "check", tmp_path / "policy.yaml")

    assert command.status == 2 and complaint in command.stderr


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
        (thing("namespace"), "write Namespace"),
        (thing("Configmap"), "write ConfigMap"),
        (thing("ConfigMap", creationTimestamp="2020-01-01"), "needs metadata.creationTimestamp as a time"),
        (thing("ConfigMap", creationTimestamp="2020-13-01T00:00:00Z"), "needs metadata.creationTimestamp as a time"),
        (thing("ConfigMap", deletionTimestamp=5), "needs metadata.deletionTimestamp as a time"),
    ],
)
def test_policy_test_refuses_what_no_cluster_could_hold(tmp_path, obj, complaint):
    (tmp_path / "policy.yaml").write_text(json.dumps({"rules": [rule()]}))

    command = in_process("policy", "test", "-", "--policy", tmp_path / "policy.yaml", stdin=json.dumps(obj).encode())

    assert command.status == 2 and complaint in command.stderr and "standard input:1" in command.stderr


def test_a_published_policy_keeps_its_rules():
    freeze = {"freezes": [{"from": "2030-01-01", "until": "2030-01-02"}]}
    rules = [{"use": name, "budget": {"pods": 3}, "schedule": freeze} for name in built_in_rules()]
    policy = validate(Policy, {"rules": rules, "ttl": {"warnFor": "1h"}}, "it")
    assert validate(Policy, policy.published(), "it", published=True).digest == policy.digest
