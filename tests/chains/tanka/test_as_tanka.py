"""An apply leaves the objects that `tk apply` would, and its dry run foretells what it does.

The reference is the real client-side `kubectl apply`, which `tk apply` runs.
"""

import copy
import secrets

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger.queue.job import State
from tests.environments import Env, workload
from tests.proxy import status_reply

NETWORK = "networking.k8s.io/v1"
POD = workload()["template"]["spec"]


def deployment(pod=None, container=None, **spec):
    whole = workload(**container or {}) | spec
    whole["template"]["spec"] |= pod or {}
    return {"kind": "Deployment", "spec": whole}


def volume(**source):
    return deployment({"volumes": [{"name": "v", **source}]})


def variables(*entries):
    return deployment(container={"env": [{"name": name, **rest} for name, rest in entries]})


def service(**spec):
    return {"kind": "Service", "spec": {"ports": [{"port": 80}]} | spec}


def daemons(**strategy):
    return {"kind": "DaemonSet", "api": "apps/v1", "spec": workload() | {"updateStrategy": strategy}}


def quota(**hard):
    return {"kind": "ResourceQuota", "spec": {"hard": hard}}


def widget(**spec):
    return {"kind": "Widget", "spec": spec}


FROM_FIELD = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
# Text that a YAML parser may read otherwise than a JSON parser does.
ODD = {"a": "x \u2028 y", "b": "x\x85y", "c": "\x7f\x9f", "d": "\ufeff\U0001f600\ufffe \u2029 ", "e": "1e3"}
# The versions that each object goes through, one for each apply. A short history stays at its last version.
HISTORIES = {
    "null-quota": [quota(pods=None, cpu="1"), quota(pods="5", cpu="1"), quota(pods=None, cpu="1")],
    "null-limit": [
        deployment(container={"resources": {"limits": {"cpu": cpu, "memory": "1Gi"}, "requests": {"cpu": "1"}}})
        for cpu in (None, "2", None)
    ],
    "null-all-over": [deployment({"volumes": None, "securityContext": None}, {"env": None}, replicas=None)] * 2,
    "recreate": [
        deployment(),
        deployment(strategy={"type": "Recreate"}),
        deployment(strategy={"type": "RollingUpdate"}),
    ],
    "recreate-from-tuned": [
        deployment(strategy={"rollingUpdate": {"maxSurge": 2}}),
        deployment(strategy={"type": "Recreate"}),
    ],
    "recreate-by-null": [deployment(), deployment(strategy={"type": "Recreate", "rollingUpdate": None})],
    "on-delete": [daemons(), daemons(type="OnDelete", rollingUpdate=None)],
    "volume-source": [
        volume(),
        volume(configMap={"name": "a"}),
        volume(secret={"secretName": "a"}),
        volume(emptyDir={}),
    ],
    "size-limit": [volume(emptyDir={"sizeLimit": "2048Mi"})] * 2,
    "variables": [
        variables(("A", FROM_FIELD), ("B", {"value": "1"})),
        variables(("A", FROM_FIELD), ("B", {"value": "1"})),
        variables(("A", {"value": "1"}), ("B", FROM_FIELD)),
        variables(("B", FROM_FIELD), ("A", {"value": "1"})),
    ],
    "probe-handler": [
        deployment(container={"livenessProbe": handler})
        for handler in ({"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}})
    ],
    "defaults-stay": [deployment(container={"image": "app:latest"}), deployment(container={"image": "app:2"})],
    "service-type": [
        service(type="LoadBalancer", externalTrafficPolicy="Local"),
        service(),
        service(ports=[{"port": 81}]),
    ],
    "affinity": [service(sessionAffinity="ClientIP"), service(sessionAffinity="None")],
    "limit-range": [
        {"kind": "LimitRange", "spec": {"limits": [{"type": "PersistentVolumeClaim", "max": {"storage": 0.5}}]}}
    ]
    * 2,
    "network-policy": [
        {"kind": "NetworkPolicy", "api": NETWORK, "spec": {"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}}
    ]
    * 2,
    "odd-characters": [{"kind": "ConfigMap", "data": ODD}, {"kind": "ConfigMap", "data": ODD | {"f": "\x85"}}],
    "emptied": [{"kind": "ConfigMap", "data": {"a": "1"}}, {"kind": "ConfigMap", "data": {}}],
    "custom": [widget(a={"b": 1, "c": None}, d=[1, 2]), widget(a={"e": 1}, d=[2]), widget(a={}), widget(a=None, f=1)],
}
# These differ between two copies of an object, whoever has applied them.
ASSIGNED = {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort", LAST_APPLIED}
DRY_RUN_VERBS = {"created": "would create", "configured": "would configure", "unchanged": "unchanged"}


def content(value):
    if isinstance(value, dict):
        return {key: content(inner) for key, inner in value.items() if key not in ASSIGNED}
    return list(map(content, value)) if isinstance(value, list) else value


def body(obj):
    """Return what two copies of an object must have in common."""
    return content({key: inner for key, inner in obj.items() if key not in ("metadata", "status")})


def expected_verb(previous_body, new_body):
    if previous_body is None:
        return "created"
    return "unchanged" if new_body == previous_body else "configured"


@pytest.mark.parametrize("by_kubectl", [0, 1, 2], ids=["from the start", "after one kubectl apply", "after two"])
def test_each_history_gives_kubectls_object_and_the_dry_run_foretells_each_step(system, admin, env, by_kubectl):
    reference_env = Env(system, admin, admin.namespace(f"{env.namespace}-kubectl"))
    definition = env.definition("Widget") | {"metadata": {"name": f"widgets.{env.namespace}.example.com"}}
    admin.install(definition)
    system.serve(environments={})

    def manifests_at(step, environment):
        versions = {name: copy.deepcopy(history[min(step, len(history) - 1)]) for name, history in HISTORIES.items()}
        versions["custom"]["api"] = f"{env.namespace}.example.com/v1"
        return {name: environment(fields.pop("kind"), name, **fields) for name, fields in versions.items()}

    def live_bodies(manifests):
        return {name: body(admin.get(manifest)) for name, manifest in manifests.items()}

    previous = {}
    for step in range(4):
        reference = manifests_at(step, reference_env)
        reference_env.kubectl_apply(list(reference.values()))
        expected = live_bodies(reference)

        manifests = manifests_at(step, env)
        if step < by_kubectl:
            env.kubectl_apply(list(manifests.values()))
        else:
            plan = env.told(env.apply(list(manifests.values()), dry_run=True))
            done = env.told(env.apply(list(manifests.values())))
            verbs = {name: expected_verb(previous.get(name), expected[name]) for name in manifests}
            assert plan == {name: f"done: dry run: {DRY_RUN_VERBS[verb]}" for name, verb in verbs.items()}, step
            assert done == {name: f"done: {verb}" for name, verb in verbs.items()}, step
        assert live_bodies(manifests) == expected, step
        previous = expected
    admin.delete(definition)


def test_what_the_apply_refuses_the_dry_run_refuses_by_name_and_stores_nothing(system, admin, plane, env):
    env.plant(env("ConfigMap", "immutable", immutable=True, data={"a": "1"}))
    env.kubectl_apply([env("Deployment", "selector", spec=workload()), *env.maps("typo")])
    env.plant(env("Deployment", "scaled", spec=workload() | {"replicas": 3}), manager="autoscaler")
    twice = [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]
    cases = {
        "field is immutable when": env("ConfigMap", "immutable", immutable=True, data={"a": "2"}),
        "spec.selector": env("Deployment", "selector", spec=workload() | {"selector": {"matchLabels": {"a": "b"}}}),
        "field not declared": env("ConfigMap", "typo", dat={}),
        "duplicate entries": env("Deployment", "twice", spec=workload(env=twice)),
        "no PriorityClass": env("Pod", "pod", spec=POD | {"priorityClassName": "absent"}),
        '"autoscaler" (spec.replicas)': env("Deployment", "scaled", spec=workload() | {"replicas": None}),
        "illegal base64": env("Secret", "secret", data={"a": "hunter2!"}),
    }
    system.serve(environments={})

    for dry_run in (True, False):
        told = env.told(env.apply(list(cases.values()), dry_run=dry_run))
        for cause, obj in cases.items():
            line = told[obj["metadata"]["name"]]
            assert line.startswith("failed")
            assert cause in line
        assert "hunter2" not in str(told)
        assert bool(plane.writes(env.namespace)) != dry_run

    # With force, the null takes the field from the autoscaler, and the default comes back.
    scaled = cases['"autoscaler" (spec.replicas)']
    env.apply([scaled], force=True)
    assert admin.get(scaled)["spec"]["replicas"] == 1


@pytest.mark.parametrize(
    ("mode", "told"), [("dry-run", "done: dry run: would create, this is a guess"), ("enforce", "failed")]
)
def test_an_account_that_may_not_patch_gets_a_guess_unless_it_is_to_apply(system, env, proxy, mode, told):
    refusal = status_reply(403, 'User "reader" cannot patch resource "configmaps"')
    proxy.intercept = lambda request: refusal if request.method == "PATCH" else None
    system.serve(mode, proxy, environments={})
    assert env.told(env.apply(env.maps("a"), dry_run=True))["a"].startswith(told)


def test_the_servers_warnings_are_in_both_results(system, admin, env):
    home = admin.namespace(f"{env.namespace}-strict", labels={"pod-security.kubernetes.io/warn": "restricted"})
    system.serve(environments={})
    for dry_run in (True, False):
        told = env.told(env.apply([env("Deployment", "web", namespace=home, spec=workload())], dry_run=dry_run))
        assert "; warning: would violate PodSecurity" in told["web"]


def test_the_rules_of_an_aggregated_role_are_left_to_the_control_plane(system, managed_plane):
    admin = managed_plane.admin
    env = Env(system, admin, namespace=None)
    name = secrets.token_hex(4)
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    admin.create(env("ClusterRole", f"{name}-part", metadata={"labels": {"part-of": name}}, rules=rules))
    role = env(
        "ClusterRole", name, aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]}, rules=[]
    )
    system.serve(via=managed_plane, environments={})
    env.apply([role])
    wait_for(lambda: admin.get(role).get("rules"), "the aggregation")

    for options in ({"dry_run": True}, {}, {"force": True}):
        assert env.told(env.apply([role], **options))[name].endswith("unchanged")
    assert admin.get(role)["rules"] == rules


def test_a_refusal_that_the_rest_of_the_apply_cures_is_tried_again_and_foreseen(system, admin, env):
    urgent = env("PriorityClass", env.namespace, api="scheduling.k8s.io/v1", value=7)
    # In Tanka's order, the pod comes before the class that it needs.
    pod = env("Pod", "pod", spec=POD | {"priorityClassName": env.namespace})
    objects = [urgent, pod]
    system.serve(environments={})

    assert set(env.told(env.apply(objects, dry_run=True)).values()) == {"done: dry run: would create"}
    status = env.apply(objects)

    assert status.state is State.FINISHED
    assert admin.get(pod)["spec"]["priority"] == 7


def test_a_webhook_that_is_down_does_not_keep_its_own_deployment_from_being_applied(system, admin, env, proxy):
    hook = env("Deployment", "hook", spec=workload())

    def webhook(request):
        if request.method == "PATCH" and "configmaps" in request.path and not admin.get(hook):
            return status_reply(500, 'failed calling webhook "a.example.com"')
        return None

    # The ten ConfigMaps come before the Deployment. As many other faults would end the pass.
    proxy.intercept = webhook
    system.serve(via=proxy, environments={})
    assert env.apply([hook, *env.maps(*"abcdefghij")]).state is State.FINISHED
