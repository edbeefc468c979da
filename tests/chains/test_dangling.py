"""A rule with `dangling` deletes what has lost its target, and only by what it has seen."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, MINUTE
from tests.chains.safety.objects import by_name, is_list_of
from tests.chains.unused.cases import DANGLING, HEALTHY
from tests.chains.unused.manifests import obj, plant
from tests.harness import outcomes
from tests.proxy import status_reply
from tests.rights import serve_with_roles

KINDS = ["svc", "ing", "hpa", "pdb", "RoleBinding"]


def service(name):
    return obj("Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80}], "clusterIP": "None"})


def backend(name):
    return {"service": {"name": name, "port": {"number": 80}}}


def ingress(name, *backends, **metadata):
    paths = [{"path": f"/{number}", "pathType": "Prefix", "backend": to} for number, to in enumerate(backends)]
    return obj("Ingress", name, metadata, spec={"rules": [{"http": {"paths": paths}}]})


def autoscaler(name, api_version="apps/v1", kind="Deployment"):
    target = {"apiVersion": api_version, "kind": kind, "name": name}
    return obj("HorizontalPodAutoscaler", name, spec={"maxReplicas": 2, "scaleTargetRef": target})


@pytest.fixture
def make(admin, namespace):
    return lambda manifest: plant(admin, namespace, manifest)


def start_watching(system, clocks):
    """Start a watcher, and wait until it has synced and so many clocks run."""
    watcher = system.watcher()
    watcher.wait_until(lambda: not watcher.watcher.readiness())
    wait_for(lambda: len(system.clocks()) == clocks, "the clocks")
    return watcher


def test_what_dangles_goes_with_the_printed_roles_and_what_still_works_stays(system, plane, admin, rule, make):
    bucket = {"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "static"}}
    redirect = {"nginx.ingress.kubernetes.io/permanent-redirect": "https://example.com"}
    still_serving = [
        ingress("one-live", backend("none"), backend("web")),
        ingress("bucket", backend("none"), bucket),
        ingress("redirect", backend("none"), annotations=redirect),
    ]
    healthy = [make(manifest) for manifest in HEALTHY + still_serving if manifest["kind"] != "ClusterRole"]
    dangling = [make(manifest) for manifest in DANGLING]
    bindings = rule(name="bindings", kinds=["ClusterRoleBinding"], namespaces=["*"], dangling=True)
    bindings["when"] = "object.metadata.name == 'gone'"
    serve_with_roles(system, plane, rules=[rule(kinds=KINDS, dangling=True), bindings])

    system.do("object.expire")

    assert [found["kind"] for found in dangling if admin.get(found)] == []
    assert [found["metadata"]["name"] for found in healthy if not admin.get(found)] == []


@pytest.mark.parametrize(
    ("manifest", "plural"),
    [
        (service("a"), "pods"),
        (service("a"), "statefulsets"),
        (ingress("a", backend("none")), "services"),
        (autoscaler("a"), "deployments"),
    ],
)
def test_a_forbidden_list_of_targets_blocks_whatever_the_policy_ignores(
    system, admin, namespace, rule, make, proxy, later, manifest, plural
):
    created = make(manifest)
    proxy.intercept = lambda call: status_reply(403) if is_list_of(call, plural) else None
    system.serve(rules=[rule(kinds=KINDS, dangling=True)], protect={"ignoreUnlistable": ["*"]}, via=proxy)

    status = system.do("object.expire", namespace=namespace, params={"kind": manifest["kind"]})

    assert outcomes(status) == {"a": "blocked"}
    assert by_name(status)["a"].cause.startswith(f"forbidden:{plural}")
    proxy.intercept = lambda _: None
    later(11 * MINUTE)
    assert not admin.get(created)


def test_a_group_that_is_down_or_a_kind_that_is_not_served_never_reads_as_gone(system, admin, namespace, rule, make):
    make(autoscaler("down", "down.example.com/v1beta1", "Rollout"))
    make(autoscaler("unserved", "absent.example.com/v1", "Rollout"))
    make(autoscaler("control"))
    make(service("service"))
    rules = [rule(kinds=KINDS, dangling=True)]

    with admin.api_that_is_down("down.example.com"):
        system.policy(rules=rules)
        results = system.cli("plan", "-o", "json").json["results"]

    unjudged = {result["name"]: result["cause"] for result in results if "cannot judge it" in result["reason"]}
    down = "unavailable:down.example.com"
    assert unjudged == {"down": down, "service": down, "unserved": "target-not-served"}


def test_a_service_is_blocked_while_no_watcher_sees_its_pods_and_an_ingress_is_not(system, admin, rule, make, later):
    make(service("a"))
    control = make(ingress("control", backend("none")))
    system.serve(rules=[rule(kinds=KINDS, dangling=True, after="1h")])
    system.do("object.expire")
    assert admin.get(control)

    later(HOUR + MINUTE)

    assert not admin.get(control)
    assert by_name(system.do("object.expire"))["a"].cause == "no-watcher-of-targets"


def test_without_a_watcher_a_look_that_cannot_see_the_target_restarts_the_clock(
    system, admin, rule, make, proxy, later
):
    unseen = make(ingress("unseen", backend("none")))
    control = make(autoscaler("control"))
    system.serve(rules=[rule(kinds=KINDS, dangling=True, after="1h")], via=proxy)
    system.do("object.expire")
    later(HOUR / 2)
    proxy.intercept = lambda call: status_reply(403) if is_list_of(call, "services") else None
    system.do("object.expire", params={"kind": "Ingress"})
    proxy.intercept = lambda _: None

    later(HOUR / 2 + MINUTE)

    assert admin.get(unseen)
    assert not admin.get(control)


@pytest.mark.parametrize("target", ["Pod", "Service", "a custom kind"])
def test_a_target_that_comes_and_goes_between_looks_restarts_the_clock(
    system, admin, namespace, rule, make, define, later, target
):
    if target == "Pod":
        manifests = [service("used"), service("control")]
        passing = obj("Pod", "brief", {"labels": {"app": "used"}}, spec={"containers": [{"name": "c", "image": "i"}]})
    elif target == "Service":
        manifests = [ingress("used", backend("used")), ingress("control", backend("control"))]
        passing = service("used")
    else:
        rollout = define("Rollout")
        manifests = [autoscaler(name, rollout.api_version, rollout.kind) for name in ("used", "control")]
        passing = obj(rollout.kind, "used") | {"apiVersion": rollout.api_version}
    used, control = map(make, manifests)
    system.serve(rules=[rule(kinds=[used["kind"]], dangling=True, after="2h")])
    start_watching(system, clocks=2)
    subject = f"targets:{admin.resource_of(used)}"

    def is_watched():
        return system.ledger.watchers.unbroken_since("default", subject)

    wait_for(is_watched, "the watcher's report")
    system.rest()
    system.stop_workers()
    system.skip(1.5 * HOUR)
    before = system.clocks()
    admin.delete(make(passing))
    wait_for(lambda: system.clocks() != before, "the watcher to restart the clock")
    system.skip(HOUR)
    wait_for(is_watched, "the watcher's report")
    system.worker()

    wait_for(lambda: not admin.get(control), "the control to go")
    status = system.do("object.expire", namespace=namespace, name="used", params={"kind": used["kind"]})
    assert outcomes(status) == {"used": "kept"}
    assert "from when it was first seen dangling" in by_name(status)["used"].reason


def test_the_watcher_starts_a_clock_when_the_last_pod_goes_and_ends_it_when_one_comes(
    system, admin, namespace, rule, make
):
    make(service("web"))
    make(service("control"))
    pod = admin.pod(namespace, "first", labels={"app": "web"})
    system.serve(rules=[rule(kinds=["Service"], dangling=True, after="2h")])
    start_watching(system, clocks=1)
    system.rest()

    admin.delete(pod)
    wait_for(lambda: len(system.clocks()) == 2, "the clock to start")
    system.rest()
    reference = {"apiVersion": "example.com/v1", "kind": "Operator", "name": "a", "uid": "1", "controller": True}
    admin.pod(namespace, "second", labels={"app": "web"}, ownerReferences=[reference])
    wait_for(lambda: len(system.clocks()) == 1, "the clock to end")
