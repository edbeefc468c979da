"""A keep mark is honoured however it is spelt, and covers what its object holds or owns."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time
from deadhead.kube.mark_keys import KEEP, KEEP_UNTIL
from deadhead.kube.objects import POD, SHOOT
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.chains.safety.objects import EXPIRED, references
from tests.environments import workload
from tests.harness import outcomes
from tests.proxy import status_reply


def test_marks_that_are_spelt_otherwise_keep_their_objects(system, rule, plant, sweep):
    # A date alone includes its whole day. The extra minute is for a test that starts just before midnight.
    today, _, _ = format_time(time.time() + MINUTE).partition("T")
    marks = {
        "today": {KEEP_UNTIL: today},
        "capital": {"deadhead.io/Keep": "true"},
        "camel": {"deadhead.io/keepUntil": "2999-01-01"},
        "helm": {"helm.sh/resource-policy": "keep"},
    }
    for name, mark in marks.items():
        plant(name, annotations=mark)
    plant("control", annotations={KEEP_UNTIL: "2020-01-01"})
    system.serve(rules=[rule()])

    assert outcomes(sweep()) == dict.fromkeys(marks, "kept") | {"control": "deleted"}


def test_a_mark_on_a_namespace_covers_its_contents_but_not_its_dead_pods(
    system, admin, namespace, make, namespace_object, ttl
):
    make("inside", annotations=EXPIRED)
    admin.pod(namespace, "dead", EVICTED)
    admin.annotate(namespace_object, {KEEP: "true"})
    system.serve(ttl=ttl, pods={})

    [kept] = system.do("object.expire", namespace=namespace).results

    assert kept.outcome == "kept"
    assert f"Namespace {namespace} covers it" in kept.reason
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"dead": "deleted"}

    admin.annotate(namespace_object, {KEEP: "self"})  # This value covers the Namespace alone.
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"inside": "deleted"}


def test_a_dated_mark_on_a_namespace_ends_for_its_contents_too(
    system, admin, make, namespace_object, ttl, sweep, later
):
    inside = make("inside", annotations=EXPIRED)
    admin.annotate(namespace_object, {KEEP_UNTIL: format_time(time.time() + DAY)})
    system.serve(ttl=ttl)

    sweep()
    later(23 * HOUR)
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

    results = {}
    for result in system.do("object.expire").results:
        deployment_name, _, _ = result.name.partition("-")
        results[deployment_name] = result

    assert {name: result.outcome for name, result in results.items()} == {
        "marked": "kept",
        "alone": "deleted",
        "plain": "deleted",
    }
    assert f"Deployment {namespace}/marked covers it" in results["marked"].reason


def test_an_owning_object_that_cannot_be_read_may_have_a_mark_and_so_blocks(system, make, ttl, sweep, proxy):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a", "uid": "1"}}
    make("owned", annotations=EXPIRED, ownerReferences=references(role))
    make("control", annotations=EXPIRED)
    proxy.intercept = lambda call: status_reply(403) if "/clusterroles" in call.path else None
    system.serve(ttl=ttl, via=proxy)

    assert outcomes(sweep()) == {"owned": "blocked", "control": "deleted"}


@pytest.mark.parametrize("settings", [{}, {"selector": "stage=dev"}])
def test_kymas_label_keeps_a_shoot_under_any_selector(system, admin, namespace, stale_shoots, settings):
    for name, value in (("capital", "True"), ("small", "true"), ("control", "false")):
        plant_shoot(admin, namespace, name, labels={"stage": "dev", "owner.do-not-delete": value})
    system.serve(shoots=stale_shoots | settings)

    system.do("shoot.retire")

    assert admin.names(SHOOT, namespace) == ["capital", "small"]
