"""What goes with an object counts at every depth, and so does what its owner was told."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR
from deadhead.kube.objects import CRD, RBAC_GROUP, terminating
from deadhead.safety.marks import JANITOR_TTL, KEEP
from tests.chains.safety.objects import EXPIRED, by_name, references
from tests.harness import outcomes


@pytest.mark.parametrize("holder", ["Namespace", CRD.kind])
def test_what_an_owned_namespace_or_crd_holds_counts(system, admin, namespace, make, home, define, planned, holder):
    widget = define("Widget")
    kept = make("precious", kind=widget.kind, api_version=widget.api_version, annotations={KEEP: "true"})
    metadata = {"name": namespace, "labels": {"tenant": namespace}}
    owner = admin.create({"apiVersion": f"{RBAC_GROUP}/v1", "kind": "ClusterRole", "metadata": metadata})
    owned = home if holder == "Namespace" else admin.cluster.get(CRD, None, str(widget))
    admin.patch(owned, {"metadata": {"ownerReferences": references(owner)}})
    rule = {"name": "r", "kinds": ["ClusterRole"], "selector": f"tenant={namespace}", "after": "0s"}
    system.serve(rules=[rule], protect={"allowKinds": [holder]})

    [result] = system.do("object.expire").results

    assert admin.get(owner) and f"which holds Widget {namespace}/precious" in result.reason
    admin.annotate(kept, {KEEP: None})
    assert planned()[namespace]["dependents"] == {holder: 1, "Widget": 1}
    assert outcomes(system.do("object.expire")) == {namespace: "deleted"}


def test_a_custom_kind_that_is_called_event_counts(system, admin, namespace, make, define, planned):
    control = admin.namespace(f"{namespace}-control")
    make("e", kind="Event", api_version=define("Event").api_version)
    rule = {"name": "r", "kinds": ["ns"], "namespaces": [namespace, control], "empty": True, "after": "0s"}
    system.policy(rules=[rule], protect={"allowKinds": ["Namespace"]})

    assert {name: result["outcome"] for name, result in planned().items()} == {control: "would-delete"}


def test_forever_keeps_a_controller_only_from_its_claim(system, make, ttl, sweep):
    for name, kind in (("storing", "PersistentVolumeClaim"), ("control", "ServiceAccount")):
        owners = references(make(name, annotations=EXPIRED), controller=True)
        make("made", kind=kind, ownerReferences=owners, annotations={JANITOR_TTL: "forever"})
    system.serve(ttl=ttl, protect={"allowKinds": ["PersistentVolumeClaim"]})

    assert outcomes(sweep()) == {"storing": "kept", "control": "deleted"}


def test_an_owner_waits_for_the_time_that_was_announced_for_its_dependent(system, admin, make, rule, ttl, sweep, later):
    owner, control = make("owner"), make("control")
    make("warned", owner, labels={"careful": "yes"})
    system.serve(rules=[rule(selector="careful", warnFor="1d")], ttl=ttl)
    sweep(), later(HOUR)

    for obj in (owner, control):
        admin.annotate(obj, EXPIRED)
    results = by_name(sweep())

    assert not admin.get(control) and "/warned, whose deletion was announced for" in results["owner"].reason
    later(DAY)
    assert not admin.get(owner)


def test_the_result_of_a_slow_deletion_counts_what_went_with_it(system, admin, namespace, make, ttl):
    owner = make("owner", annotations=EXPIRED, finalizers=["example.com/hold"])
    make("dependent", owner, kind="ServiceAccount")
    system.serve(ttl=ttl)
    event = system.send("object.expire", namespace=namespace)
    wait_for(lambda: terminating(admin.get(owner)), "the deletion")
    system.until(event, lambda status: status.state == "waiting")

    admin.patch(owner, {"metadata": {"finalizers": None}})

    [result] = system.settled(event).results
    assert (result.outcome, result.dependents) == ("deleted", {"ServiceAccount": 1})


def test_skip_helm_spares_a_namespace_with_an_installed_release(system, admin, namespace, make, planned):
    control = admin.namespace(f"{namespace}-control")
    for place, status in ((namespace, "deployed"), (control, "uninstalled")):
        make("sh.helm.release.v1.shop.v1", kind="Secret", namespace=place, labels={"owner": "helm", "status": status})
    rule = {"name": "r", "kinds": ["ns"], "namespaces": [namespace, control], "skipHelm": True, "after": "0s"}
    system.policy(rules=[rule], protect={"allowKinds": ["Namespace", "Secret"]})

    plan = planned()

    assert plan[control]["outcome"] == "would-delete" and "Helm's release shop" in plan[namespace]["reason"]
