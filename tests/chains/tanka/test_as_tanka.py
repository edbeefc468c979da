"""The judge is client-side `kubectl apply`, which `tk apply` runs: the same history must give the same objects."""

import copy
import secrets

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.objects import terminating
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger.queue.job import State
from tests.environments import Env, workload
from tests.proxy import status_reply

NETWORK, RBAC = "networking.k8s.io/v1", "rbac.authorization.k8s.io/v1"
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
ODD = {"a": "x \u2028 y", "b": "x\x85y", "c": "\x7f\x9f", "d": "\ufeff\U0001f600\ufffe \u2029 ", "e": "1e3"}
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
ASSIGNED = {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort", LAST_APPLIED}


def content(value):
    if isinstance(value, dict):
        return {key: content(inner) for key, inner in value.items() if key not in ASSIGNED}
    return list(map(content, value)) if isinstance(value, list) else value


def body(obj):
    return content({key: inner for key, inner in obj.items() if key not in ("metadata", "status")})


@pytest.mark.parametrize("by_kubectl", [0, 1, 2], ids=["from the start", "after one kubectl apply", "after two"])
def test_each_history_gives_kubectls_object_and_the_dry_run_foretells_each_step(system, admin, env, by_kubectl):
    theirs = Env(system, admin, admin.namespace(f"{env.namespace}-kubectl"))
    admin.install(
        definition := env.definition("Widget") | {"metadata": {"name": f"widgets.{env.namespace}.example.com"}}
    )
    system.serve(environments={})

    def state(of, step):
        steps = {name: copy.deepcopy(history[min(step, len(history) - 1)]) for name, history in HISTORIES.items()}
        steps["custom"]["api"] = f"{env.namespace}.example.com/v1"
        return {name: of(each.pop("kind"), name, **each) for name, each in steps.items()}

    before = {}
    for step in range(4):
        ours, reference = state(env, step), state(theirs, step)
        theirs.kubectl_apply(list(reference.values()))
        expected = {name: body(admin.get(each)) for name, each in reference.items()}
        if step < by_kubectl:
            env.kubectl_apply(list(ours.values()))
        else:
            plan, done = (env.told(env.apply(list(ours.values()), dry_run=dry)) for dry in (True, False))
            verbs = {n: "create" if not step else "configure" if expected[n] != before[n] else "" for n in ours}
            assert plan == {n: f"done: dry run: {f'would {v}' if v else 'unchanged'}" for n, v in verbs.items()}, step
            assert done == {n: f"done: {f'{v}d' if v else 'unchanged'}" for n, v in verbs.items()}, step
        assert {name: body(admin.get(each)) for name, each in ours.items()} == expected, step
        before = expected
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
            assert told[obj["metadata"]["name"]].startswith("failed") and cause in told[obj["metadata"]["name"]]
        assert "hunter2" not in str(told) and bool(plane.writes(env.namespace)) != dry_run

    env.apply([scaled := cases['"autoscaler" (spec.replicas)']], force=True)
    assert admin.get(scaled)["spec"]["replicas"] == 1


@pytest.mark.parametrize(("mode", "told"), [("dry-run", "done: dry run: would create, a guess"), ("enforce", "failed")])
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
    env, name = Env(system, admin := managed_plane.admin, None), secrets.token_hex(4)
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
    objects = [urgent, env("Pod", "pod", spec=POD | {"priorityClassName": env.namespace})]
    system.serve(environments={})

    assert set(env.told(env.apply(objects, dry_run=True)).values()) == {"done: dry run: would create"}
    status = env.apply(objects)

    assert status.state is State.FINISHED and admin.get(objects[1])["spec"]["priority"] == 7


def test_a_webhook_that_is_down_does_not_keep_its_own_deployment_from_being_applied(system, admin, env, proxy):
    hook, down = env("Deployment", "hook", spec=workload()), status_reply(500, 'failed calling webhook "a.example.com"')
    proxy.intercept = lambda r: down if r.method == "PATCH" and "configmaps" in r.path and not admin.get(hook) else None
    system.serve(via=proxy, environments={})
    assert env.apply([hook, *env.maps(*"abcdefghij")]).state is State.FINISHED


@pytest.fixture
def finalized(system, admin, env):
    """An operator, and an object of its that has a finalizer. Both are orphans."""
    admin.install(
        definition := env.definition("Widget") | {"metadata": {"name": f"widgets.{env.namespace}.example.com"}}
    )
    widget = env.custom("Widget", "w", metadata={"finalizers": ["example.com/clean-up"]})
    yield env.plant(env("Deployment", "operator", spec=workload()), widget, *env.maps("wanted"))[:2]
    if admin.get(widget):
        admin.patch(widget, {"metadata": {"finalizers": None}})
    admin.delete(definition)


@pytest.mark.parametrize("deleted_before", [False, True])
def test_an_operator_is_pruned_only_once_its_object_is_gone(system, admin, env, finalized, deleted_before):
    operator, widget = finalized
    if deleted_before:
        admin.delete(widget)
    system.serve(environments={})
    event = env.send("prune", env.maps("wanted"))
    wait_for(
        lambda: any(job.progress.polls > 2 for job in system.ledger.jobs.having(State.WAITING)), "the prune to wait"
    )
    assert terminating(admin.get(widget)) and admin.get(operator)

    admin.patch(widget, {"metadata": {"finalizers": None}})

    assert env.outcomes(system.settled(event)) == {"operator": "deleted", "w": "deleted"}


def test_what_a_stuck_object_may_need_stays(system, admin, env, finalized):
    system.serve(environments={})
    event = env.send("prune", env.maps("wanted"))
    system.until(event, lambda status: status.state is State.WAITING)
    system.skip(121)

    assert env.outcomes(system.settled(event)) == {"operator": "kept", "w": "stuck"}
    assert "which is stuck" in env.told(env.prune(env.maps("wanted"), dry_run=True))["operator"]
    assert admin.get(finalized[0])
