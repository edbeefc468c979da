"""What goes with an object counts at every depth, and so does a time that was announced for it."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR
from deadhead.kube.mark_keys import JANITOR_TTL, KEEP
from deadhead.kube.objects import CRD, RBAC_GROUP, terminating
from tests.chains.safety.objects import EXPIRED, by_name, references
from tests.harness import outcomes


@pytest.mark.parametrize("holder_kind", ["Namespace", CRD.kind])
def test_what_an_owned_namespace_or_crd_holds_counts(
    system, admin, namespace, make, namespace_object, define, planned, holder_kind
):
    # A ClusterRole that is due owns a Namespace or a CRD, and that holds a Widget with a keep mark.
    widget = define("Widget")
    kept = make("precious", kind=widget.kind, api_version=widget.api_version, annotations={KEEP: "true"})
    metadata = {"name": namespace, "labels": {"tenant": namespace}}
    role = admin.create({"apiVersion": f"{RBAC_GROUP}/v1", "kind": "ClusterRole", "metadata": metadata})
    holder = namespace_object if holder_kind == "Namespace" else admin.cluster.get(CRD, None, str(widget))
    admin.patch(holder, {"metadata": {"ownerReferences": references(role)}})
    rule = {"name": "r", "kinds": ["ClusterRole"], "selector": f"tenant={namespace}", "after": "0s"}
    system.serve(rules=[rule], protect={"allowKinds": [holder_kind]})

    [result] = system.do("object.expire").results

    assert admin.get(role)
    assert f"which holds Widget {namespace}/precious" in result.reason

    admin.annotate(kept, {KEEP: None})
    assert planned()[namespace]["dependents"] == {holder_kind: 1, "Widget": 1}
    assert outcomes(system.do("object.expire")) == {namespace: "deleted"}


def test_a_custom_kind_that_is_called_event_counts(system, admin, namespace, make, define, planned):
    """Kubernetes Events leave a Namespace empty, but an object of another kind with that name does not."""
    control = admin.namespace(f"{namespace}-control")
    make("e", kind="Event", api_version=define("Event").api_version)
    rule = {"name": "r", "kinds": ["ns"], "namespaces": [namespace, control], "empty": True, "after": "0s"}
    system.policy(rules=[rule], protect={"allowKinds": ["Namespace"]})

    assert {name: result["outcome"] for name, result in planned().items()} == {control: "would-delete"}


def test_a_dependents_ttl_of_forever_keeps_its_controller_only_if_the_dependent_is_a_claim(system, make, ttl, sweep):
    for name, dependent_kind in (("storing", "PersistentVolumeClaim"), ("control", "ServiceAccount")):
        controller = make(name, annotations=EXPIRED)
        owned_by = references(controller, controller=True)
        make("made", kind=dependent_kind, ownerReferences=owned_by, annotations={JANITOR_TTL: "forever"})
    system.serve(ttl=ttl, protect={"allowKinds": ["PersistentVolumeClaim"]})

    assert outcomes(sweep()) == {"storing": "kept", "control": "deleted"}


def test_an_owning_object_waits_for_the_time_that_was_announced_for_its_dependent(
    system, admin, make, rule, ttl, sweep, later
):
    owning = make("owning")
    control = make("control")
    make("warned", owning, labels={"careful": "yes"})
    system.serve(rules=[rule(selector="careful", warnFor="1d")], ttl=ttl)
    sweep()
    later(HOUR)

    for obj in (owning, control):
        admin.annotate(obj, EXPIRED)
    results = by_name(sweep())

    assert not admin.get(control)
    assert "/warned, whose deletion was announced for" in results["owning"].reason
    later(DAY)
    assert not admin.get(owning)


def test_the_result_of_a_slow_deletion_counts_what_went_with_it(system, admin, namespace, make, ttl):
    owning = make("owning", annotations=EXPIRED, finalizers=["example.com/hold"])
    make("dependent", owning, kind="ServiceAccount")
    system.serve(ttl=ttl)
    event = system.send("object.expire", namespace=namespace)
    wait_for(lambda: terminating(admin.get(owning)), "the deletion")
    system.until(event, lambda status: status.state == "waiting")

    admin.patch(owning, {"metadata": {"finalizers": None}})

    [result] = system.settled(event).results
    assert (result.outcome, result.dependents) == ("deleted", {"ServiceAccount": 1})


def test_skip_helm_spares_a_namespace_with_an_installed_release(system, admin, namespace, make, planned):
    control = admin.namespace(f"{namespace}-control")
    for release_namespace, status in ((namespace, "deployed"), (control, "uninstalled")):
        labels = {"owner": "helm", "status": status}
        make("sh.helm.release.v1.shop.v1", kind="Secret", namespace=release_namespace, labels=labels)
    rule = {"name": "r", "kinds": ["ns"], "namespaces": [namespace, control], "skipHelm": True, "after": "0s"}
    system.policy(rules=[rule], protect={"allowKinds": ["Namespace", "Secret"]})

    plan = planned()

    assert plan[control]["outcome"] == "would-delete"
    assert "Helm's release shop" in plan[namespace]["reason"]
