"""A wish to keep is honoured: a keep mark, a rejection, a postponement, and the end of an approval."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT, annotations
from deadhead.safety.marks import KEEP, KEEP_UNTIL, REJECTED
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.redis_server import RedisServer
from tests.chains.safety.objects import EXPIRED, by_name, references
from tests.environments import workload
from tests.harness import outcomes
from tests.proxy import status_reply


def test_marks_that_are_spelt_otherwise_keep_their_objects(system, rule, plant, sweep):
    marks = {
        "today": {KEEP_UNTIL: format_time(time.time() + MINUTE)[:10]},
        "capital": {"deadhead.io/Keep": "true"},
        "camel": {"deadhead.io/keepUntil": "2999-01-01"},
        "helm": {"helm.sh/resource-policy": "keep"},
    }
    for name, mark in marks.items():
        plant(name, annotations=mark)
    plant("control", annotations={KEEP_UNTIL: "2020-01-01"})
    system.serve(rules=[rule()])

    assert outcomes(sweep()) == dict.fromkeys(marks, "kept") | {"control": "deleted"}


def test_a_mark_on_a_namespace_covers_its_contents_but_not_its_dead_pods(system, admin, namespace, make, home, ttl):
    make("inside", annotations=EXPIRED), admin.pod(namespace, "dead", EVICTED)
    admin.annotate(home, {KEEP: "true"})
    system.serve(ttl=ttl, pods={})

    [kept] = system.do("object.expire", namespace=namespace).results

    assert kept.outcome == "kept" and f"Namespace {namespace} covers it" in kept.reason
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"dead": "deleted"}
    admin.annotate(home, {KEEP: "self"})
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"inside": "deleted"}


def test_a_dated_mark_on_a_namespace_ends_for_its_contents_too(system, admin, make, home, ttl, sweep, later):
    inside = make("inside", annotations=EXPIRED)
    admin.annotate(home, {KEEP_UNTIL: format_time(time.time() + DAY)})
    system.serve(ttl=ttl)

    sweep(), later(23 * HOUR)
    assert admin.get(inside)
    later(HOUR + MINUTE)
    assert not admin.get(inside)


def test_a_mark_on_a_deployment_covers_its_pods(system, managed_plane, namespace):
    admin = managed_plane.admin
    for name, marks in (("marked", {KEEP: "true"}), ("alone", {KEEP: "self"}), ("plain", {})):
        spec = workload()
        spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = {"app": name}
        metadata = {"namespace": admin.namespace(namespace), "name": name, "labels": marks}
        admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    wait_for(lambda: len(admin.names(POD, namespace)) == 3, "the pods")
    rule = {"name": "r", "kinds": ["Pod"], "namespaces": [namespace], "owned": True, "after": "0s"}
    system.serve(rules=[rule], via=managed_plane)

    results = {result.name.partition("-")[0]: result for result in system.do("object.expire").results}

    assert {name: result.outcome for name, result in results.items()} == {
        "marked": "kept",
        "alone": "deleted",
        "plain": "deleted",
    }
    assert f"Deployment {namespace}/marked covers it" in results["marked"].reason


def test_an_owner_that_cannot_be_read_may_have_a_mark(system, make, ttl, sweep, proxy):
    owner = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a", "uid": "1"}}
    make("owned", annotations=EXPIRED, ownerReferences=references(owner)), make("control", annotations=EXPIRED)
    proxy.intercept = lambda call: status_reply(403) if "/clusterroles" in call.path else None
    system.serve(ttl=ttl, via=proxy)

    assert outcomes(sweep()) == {"owned": "blocked", "control": "deleted"}


@pytest.mark.parametrize("settings", [{}, {"selector": "stage=dev"}])
def test_kymas_label_keeps_a_shoot_under_any_selector(system, admin, namespace, settings):
    for name, value in (("capital", "True"), ("small", "true"), ("control", "false")):
        plant_shoot(admin, namespace, name, labels={"stage": "dev", "owner.do-not-delete": value})
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", **settings})

    system.do("shoot.retire")

    assert admin.names(SHOOT, namespace) == ["capital", "small"]


@pytest.fixture
def rejected(system, admin, namespace, rule, plant, sweep):
    """An object whose deletion was rejected, beside a control. Both are due in an hour."""
    obj = plant("rejected")
    plant("control")
    system.serve(rules=[rule(after="1h")])
    sweep()
    assert system.cli("reject", "cm/rejected", "-n", namespace, "--reason", "a customer is on it").status == 0
    assert "a customer is on it" in annotations(admin.get(obj))[REJECTED]
    return obj


def test_a_rejection_outlasts_the_loss_of_redis(system, admin, rejected, sweep, later):
    system.stop_workers(), system.start_afresh(), system.worker()
    later(2 * HOUR)

    status = sweep()

    assert outcomes(status) == {"rejected": "kept", "control": "deleted"}
    assert "a customer is on it" in by_name(status)["rejected"].reason
    admin.annotate(rejected, {REJECTED: None})
    assert outcomes(sweep()) == {"rejected": "deleted"}


@pytest.mark.usefixtures("rejected")
def test_a_rejection_binds_a_laptop_with_its_own_redis(system, admin, namespace, rule, tmp_path):
    system.stop_workers()
    system.policy(rules=[rule()])

    with RedisServer(tmp_path / "laptop") as laptop:
        run = system.cli("run", "-o", "json", env={"DEADHEAD_REDIS_URL": laptop.url})

    assert run.outcomes == {"rejected": "kept", "control": "deleted"}
    assert admin.names(CONFIG_MAP, namespace) == ["rejected"]


def test_a_copy_of_a_rejection_keeps_no_other_object(system, admin, plant, rejected, sweep, later):
    plant("copy", annotations=annotations(admin.get(rejected)))
    later(2 * HOUR)

    assert outcomes(sweep()) == {"rejected": "kept", "copy": "deleted"}


def test_a_postponement_holds_from_the_moment_at_which_it_is_accepted(system, admin, namespace, proxy, client, later):
    shoot = plant_shoot(admin, namespace, "dev")
    plant_shoot(admin, namespace, "control")
    slow = {"object.postpone": {"backoff": "1m"}}
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms"}, via=proxy, retries=slow)
    proxy.intercept = lambda _: status_reply(503)
    postponement = client.postpone("shoot", "dev", "1d", namespace=namespace)
    wait_for(lambda: postponement.status().state == "retrying", "its first attempt to fail")

    proxy.intercept = lambda _: None

    assert outcomes(system.do("shoot.retire")) == {"dev": "kept", "control": "deleted"}
    assert KEEP_UNTIL not in annotations(admin.get(shoot))
    system.skip(2 * MINUTE), system.rest()
    assert KEEP_UNTIL in annotations(admin.get(shoot))
    later(DAY + MINUTE)
    assert not admin.get(shoot)


def test_a_rejection_holds_while_it_cannot_be_written(system, admin, namespace, rule, plant, sweep, proxy, client):
    obj, control = plant("rejected"), plant("control")
    system.serve(rules=[rule(after="1h")], via=proxy)
    sweep()
    proxy.intercept = lambda call: status_reply(503) if call.method == "PATCH" else None

    client.reject("cm", "rejected", "needed", namespace=namespace)
    system.skip(2 * HOUR)

    wait_for(lambda: not admin.get(control), "the control to go")
    assert outcomes(sweep()) == {"rejected": "kept"} and REJECTED not in annotations(admin.get(obj))


@pytest.mark.parametrize("rescue", ["a label", "a keep mark", "a new rule", "a new time"])
def test_an_approval_is_for_one_rule_and_one_deadline(system, admin, namespace, rule, plant, sweep, client, rescue):
    rescued, control = (plant(name, labels={"doomed": name}) for name in ("rescued", "control"))
    doomed = rule(selector="doomed=rescued", approval=True)
    unchanged = rule(name="unchanged", selector="doomed=control", approval=True)
    system.serve(rules=[doomed, unchanged])
    sweep(), system.cli("pause")
    assert system.cli("approve", "cm/rescued", "cm/control", "-n", namespace).status == 0
    system.rest()

    if rescue == "a label":
        for value in (None, "rescued"):
            admin.patch(rescued, {"metadata": {"labels": {"doomed": value}}}), sweep()
    elif rescue == "a keep mark":
        for value in ("true", None):
            admin.annotate(rescued, {KEEP: value}), sweep()
    else:
        system.serve(rules=[doomed | ({"name": "another"} if rescue == "a new rule" else {"after": "1m"}), unchanged])
    system.skip(2 * MINUTE), system.cli("resume")

    wait_for(lambda: not admin.get(control), "the approval that stands to be used")
    assert outcomes(sweep()) == {"rescued": "held"} and [asked.name for asked in client.approvals()] == ["rescued"]
    client.approve("cm", "rescued", namespace=namespace)
    wait_for(lambda: not admin.get(rescued), "the new approval to be used")
