"""Specifies that what comes back works, beside Kubernetes' own controllers and under the default roles."""

import secrets
from pathlib import Path

import pytest
import yaml

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.kube import writes
from deadhead.kube.mark_keys import KEEP, KEEP_UNTIL
from deadhead.kube.objects import CLAIM, CONFIG_MAP, CRD, NAMESPACE, POD, VOLUME, Resource, annotations, dig
from deadhead.sandbox.admin import manifest
from tests.backups import redis_mentions
from tests.chains.safety.objects import EXPIRED
from tests.environments import workload
from tests.harness import outcomes
from tests.rights import STATEFUL_SET, serve_with_roles

ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
SERVICE = Resource("v1", "Service", "services")
STORAGE = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}


@pytest.fixture(scope="module")
def plane(whole_plane):
    return whole_plane


@pytest.fixture
def expire(system, plane, namespace):
    """Give a function that has a worker with the default roles delete one expired object, and waits until it has."""

    def expire(obj):
        ttl = {"includeResources": [plane.admin.resource_of(obj).plural], "includeNamespaces": [namespace]}
        serve_with_roles(system, plane, ttl=ttl, protect={"allowKinds": [NAMESPACE.kind, CLAIM.kind]})
        name = obj["metadata"]["name"]
        fields = {"namespace": obj["metadata"].get("namespace"), "name": name, "params": {"kind": obj["kind"]}}
        assert outcomes(system.settled(system.send("object.expire", **fields), 120)) == {name: "deleted"}

    return expire


def expired_namespace(admin, name, **labels):
    namespace = admin.cluster.get(NAMESPACE, None, name)
    return admin.patch(namespace, {"metadata": {"annotations": EXPIRED, "labels": labels}})


def restore(system, *arguments):
    """Run `deadhead restore`, and return its results by their kinds and names."""
    command = system.cli("restore", *arguments, "-o", "json")
    assert command.status == 0, command.stdout + command.stderr
    return {(result["kind"], result["name"]): result for result in command.json["results"]}


def has_all_of(written, live):
    """Tell whether the live value has all that was written. The server adds defaults and further list items."""
    if isinstance(written, dict):
        return isinstance(live, dict) and all(has_all_of(value, live.get(key)) for key, value in written.items())
    if isinstance(written, list):
        return isinstance(live, list) and len(live) >= len(written) and all(map(has_all_of, written, live))
    return written == live


def reference_to(obj, **more):
    fields = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
    return fields | {"name": obj["metadata"]["name"], "uid": obj["metadata"]["uid"], **more}


def test_a_namespace_with_every_common_kind_comes_back_as_its_authors_wrote_it(system, admin, namespace, expire):
    written = yaml.safe_load(Path(__file__).with_name("common_kinds.yaml").read_text("utf-8"))
    for obj in written:
        obj["metadata"]["namespace"] = namespace
        admin.create(obj)
    default_account = wait_for(lambda: admin.cluster.get(ACCOUNT, namespace, "default"), "the default account")
    admin.patch(default_account, {"imagePullSecrets": [{"name": "login"}]})
    # The bare pod, and those of the Deployment, the StatefulSet, the ReplicaSet and the Job. There is no node.
    pod_count = 6
    wait_for(lambda: len(admin.names(POD, namespace)) == pod_count, "the pods")
    token = next(obj for obj in written if obj["metadata"]["name"] == "token")
    old_token = wait_for(lambda: dig(admin.get(token), "data", "token"), "the account's token")
    expire(expired_namespace(admin, namespace, team="shop"))

    preview = restore(system, f"ns/{namespace}", "--dry-run")
    assert not admin.cluster.get(NAMESPACE, None, namespace)
    results = restore(system, f"ns/{namespace}")

    made_by_others = {("Namespace", namespace), ("ServiceAccount", "default"), (CLAIM.kind, "data-db-0")}
    assert (
        preview.keys() == results.keys() == {(obj["kind"], obj["metadata"]["name"]) for obj in written} | made_by_others
    )
    assert {result["outcome"] for result in (*preview.values(), *results.values())} == {"done"}
    assert [result["reason"] for result in results.values() if "could not" in result["reason"]] == []
    for obj in written:
        assert has_all_of(obj, admin.get(obj)), admin.get(obj)
    assert admin.get(default_account)["imagePullSecrets"] == [{"name": "login"}]
    assert admin.cluster.get(NAMESPACE, None, namespace)["metadata"]["labels"]["team"] == "shop"

    # The controllers make the rest again, once.
    wait_for(lambda: len(admin.names(POD, namespace)) == pod_count, "the pods to be made again")
    assert len(admin.names(REPLICA_SET, namespace)) == 2
    assert wait_for(lambda: dig(admin.get(token), "data", "token"), "a new token") != old_token

    for value in ("b3Blbi1zZXNhbWUtMTIz", "an-inline-password"):
        assert not redis_mentions(system.ledger, value)
        assert value not in system.log.read_text()


def bound_claim(admin, namespace, reclaim_policy, name="data"):
    """Create a volume, and an expired claim that Kubernetes binds to it. Return both."""
    volume_name = f"volume-{secrets.token_hex(4)}"
    source = {"hostPath": {"path": "/data"}, "persistentVolumeReclaimPolicy": reclaim_policy}
    spec = STORAGE | source | {"capacity": {"storage": "1Gi"}}
    volume = admin.create(manifest(VOLUME, None, volume_name, spec, labels={"name": volume_name}))
    request = {"resources": {"requests": {"storage": "1Gi"}}, "selector": {"matchLabels": {"name": volume_name}}}
    claim = admin.create(manifest(CLAIM, namespace, name, STORAGE | request, annotations=EXPIRED))
    wait_for(lambda: phase_of(admin, claim) == "Bound", "the claim to be bound")
    return volume, claim


def phase_of(admin, obj):
    return dig(admin.get(obj), "status", "phase")


def test_a_claim_is_bound_to_its_retained_volume_again(system, admin, namespace, expire):
    volume, claim = bound_claim(admin, namespace, "Retain")
    expire(claim)
    wait_for(lambda: phase_of(admin, volume) == "Released", "the volume to be released")

    [result] = restore(system, "pvc/data", "-n", namespace).values()

    assert f"bound to its volume {volume['metadata']['name']} again" in result["reason"]
    wait_for(lambda: phase_of(admin, claim) == "Bound", "the claim to be bound again")
    assert admin.get(volume)["spec"]["claimRef"]["uid"] == admin.get(claim)["metadata"]["uid"]


@pytest.mark.parametrize("fate", ["gone", "being erased", "given to another claim"])
def test_a_claim_whose_volume_is_not_there_for_it_is_new_and_said_to_be_empty(system, admin, namespace, expire, fate):
    volume, claim = bound_claim(admin, namespace, "Delete" if fate == "being erased" else "Retain")
    expire(claim)
    if fate == "gone":
        admin.delete(volume)
        wait_for(lambda: not admin.get(volume), "the volume to go")
    elif fate == "given to another claim":
        admin.patch(volume, {"spec": {"claimRef": {"name": "another", "uid": None}}})
    reference_before = dig(admin.get(volume), "spec", "claimRef")

    [result] = restore(system, "pvc/data", "-n", namespace).values()

    assert "it is empty" in result["reason"]
    restored = admin.get(claim)
    assert "volumeName" not in restored["spec"]
    assert "pv.kubernetes.io/bind-completed" not in annotations(restored)
    assert dig(admin.get(volume), "spec", "claimRef") == reference_before


def test_what_an_object_owned_comes_back_with_references_to_the_new_uids(system, admin, plant, namespace, expire):
    web = admin.create(manifest(DEPLOYMENT, namespace, "web", workload(), annotations=EXPIRED))
    controlled = plant("controlled", ownerReferences=[reference_to(web, controller=True)])
    by_hand = plant("by-hand", ownerReferences=[reference_to(controlled)])
    wait_for(lambda: admin.names(POD, namespace), "the Deployment's pod")
    expire(web)
    wait_for(lambda: not admin.get(by_hand) and not admin.names(POD, namespace), "the dependents to go")

    results = restore(system, "deploy/web", "-n", namespace)

    assert results.keys() == {("Deployment", "web"), ("ConfigMap", "controlled"), ("ConfigMap", "by-hand")}
    assert admin.get(controlled)["metadata"]["ownerReferences"] == [reference_to(admin.get(web), controller=True)]
    assert admin.get(by_hand)["metadata"]["ownerReferences"] == [reference_to(admin.get(controlled))]


def test_a_dependent_comes_back_alone_without_the_reference_that_would_delete_it_again(
    system, admin, plant, namespace, expire
):
    owning = plant("owning", annotations=EXPIRED)
    owned = plant("owned", ownerReferences=[reference_to(owning)])
    expire(owning)
    wait_for(lambda: not admin.get(owned), "the dependent to go")

    [result] = restore(system, "cm/owned", "-n", namespace).values()

    assert "no longer owned by ConfigMap owning" in result["reason"]
    assert "ownerReferences" not in admin.get(owned)["metadata"]
    assert not admin.get(owning)


def test_one_object_of_a_namespace_is_found_by_its_name_and_comes_back_alone(system, admin, plant, namespace, expire):
    wanted = plant("wanted")
    other = plant("other")
    expire(expired_namespace(admin, namespace, team="shop"))

    [record] = system.cli("audit", "--name", "wanted", "-o", "json").json["records"]
    assert (record["kind"], record["uid"], record["verb"]) == ("ConfigMap", wanted["metadata"]["uid"], "delete")
    assert record["evidence"].startswith(f"it went with Namespace {namespace}")
    assert "`deadhead restore` can bring it back" in system.cli("explain", "cm/wanted", "-n", namespace).stdout

    results = restore(system, "cm/wanted")

    assert results.keys() == {("Namespace", namespace), ("ConfigMap", "wanted")}
    assert admin.get(wanted)["data"] == wanted["data"]
    assert not admin.get(other)
    restored_namespace = admin.cluster.get(NAMESPACE, None, namespace)
    assert restored_namespace["metadata"]["labels"]["team"] == "shop"
    assert KEEP_UNTIL in annotations(restored_namespace)

    # The rest can follow later, and what is back already is left as it is.
    later_results = restore(system, f"ns/{namespace}")
    assert later_results["ConfigMap", "wanted"]["outcome"] == "kept"
    assert admin.get(other)


def test_a_namespace_that_someone_else_has_deleted_is_made_for_the_object(system, admin, plant, namespace, expire):
    obj = plant(annotations=EXPIRED)
    expire(obj)
    admin.delete(admin.cluster.get(NAMESPACE, None, namespace))
    wait_for(lambda: not admin.cluster.get(NAMESPACE, None, namespace), "the Namespace to go", 60)

    results = restore(system, "cm/a", "-n", namespace)

    assert "made anew" in results["Namespace", namespace]["reason"]
    assert "a" in admin.names(CONFIG_MAP, namespace)


def test_nothing_counts_as_back_while_its_namespace_is_still_being_deleted(system, admin, plant, namespace):
    lingering = plant("lingering", finalizers=["example.com/hold"])
    system.serve(ttl={"includeResources": ["namespaces"]}, protect={"allowKinds": [NAMESPACE.kind]})
    expired_namespace(admin, namespace)
    expiry = system.send("object.expire", name=namespace, params={"kind": "namespace"})
    system.until(expiry, lambda status: outcomes(status) == {namespace: "deleting"})

    command = system.cli("restore", f"ns/{namespace}", "-o", "json")

    assert command.outcomes == {namespace: "failed", "lingering": "failed"}
    assert all("still being deleted" in result["reason"] for result in command.json["results"])
    admin.patch(admin.get(lingering), {"metadata": {"finalizers": None}})


def test_an_object_that_goes_with_the_last_of_its_two_owning_objects_can_come_back(
    system, admin, plant, namespace, sweep
):
    references = [reference_to(plant(name, annotations=EXPIRED)) for name in ("a", "b")]
    shared = plant("shared", ownerReferences=references)
    system.serve(ttl={})
    assert outcomes(sweep()) == {"a": "deleted", "b": "deleted"}
    wait_for(lambda: not admin.get(shared), "the garbage collector")

    restore(system, "cm/shared", "-n", namespace)

    assert admin.get(shared)["data"] == shared["data"]


def test_a_service_comes_back_with_the_endpoints_that_its_author_wrote(system, admin, namespace, expire):
    service = admin.create(manifest(SERVICE, namespace, "db", {"ports": [{"port": 5432}]}, annotations=EXPIRED))
    subsets = [{"addresses": [{"ip": "192.0.2.9"}], "ports": [{"port": 5432, "protocol": "TCP"}]}]
    metadata = {"namespace": namespace, "name": "db"}
    endpoints = admin.create({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets})
    expire(service)
    wait_for(lambda: not admin.get(endpoints), "Kubernetes to delete the Endpoints")

    restore(system, "svc/db", "-n", namespace)

    assert admin.get(endpoints)["subsets"] == subsets


def test_a_keep_mark_on_a_tokens_secret_keeps_its_account(system, admin, namespace):
    metadata = {"namespace": namespace, "name": "ci"}
    account = admin.create({"apiVersion": "v1", "kind": ACCOUNT.kind, "metadata": metadata | {"annotations": EXPIRED}})
    marks = {"kubernetes.io/service-account.name": "ci", KEEP: "true"}
    token_type = "kubernetes.io/service-account-token"
    admin.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata | {"annotations": marks}, "type": token_type}
    )
    system.serve(ttl={})

    [result] = system.do("object.expire", namespace=namespace, name="ci", params={"kind": ACCOUNT.kind}).results

    assert result.outcome == "kept"
    assert f"it takes with it Secret {namespace}/ci" in result.reason
    assert admin.get(account)


def test_the_objects_of_a_crd_keep_the_fields_that_only_its_stored_version_has(system, plane, admin, namespace):
    def version(name, *fields):
        spec = {"type": "object", "properties": {field: {"type": "integer"} for field in fields}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        return {"name": name, "served": True, "storage": name == "v1", "schema": schema}

    gadgets = Resource(f"{namespace}.example.com/v1", "Gadget", "gadgets")
    spec = {
        "group": gadgets.group,
        "scope": "Namespaced",
        "names": {"kind": gadgets.kind, "plural": gadgets.plural},
        "versions": [version("v1alpha1", "size"), version("v1", "size", "newer")],
    }
    admin.install(manifest(CRD, None, str(gadgets), spec, labels={"old": namespace}))
    gadget = admin.create(manifest(gadgets, namespace, "one", {"size": 3, "newer": 4}))
    rules = [{"name": "old", "kinds": ["crd"], "selector": f"old={namespace}", "after": "0s"}]
    serve_with_roles(system, plane, rules=rules, protect={"allowKinds": [CRD.kind]})
    system.do("object.expire")
    wait_for(lambda: not admin.cluster.get(CRD, None, str(gadgets)), "the CRD to go")

    # The object is restored alone, which brings back its CRD first.
    restore(system, "gadget/one", "-n", namespace)

    assert admin.get(gadget)["spec"] == {"size": 3, "newer": 4}


def test_a_stateful_set_waits_for_a_claim_whose_restore_has_to_be_tried_again(
    system, admin, namespace, expire, monkeypatch
):
    volume, claim = bound_claim(admin, namespace, "Retain", name="data-db-0")
    templates = [{"metadata": {"name": "data"}, "spec": STORAGE | {"resources": {"requests": {"storage": "1Gi"}}}}]
    spec = workload() | {"serviceName": "db", "volumeClaimTemplates": templates}
    admin.create(manifest(STATEFUL_SET, namespace, "db", spec))
    expire(expired_namespace(admin, namespace))
    patch = writes.patch
    failures = [Transient("the server is busy")]

    def fail_once_for_the_volume(cluster, resource, *arguments):
        if resource.kind == VOLUME.kind and failures:
            raise failures.pop()
        return patch(cluster, resource, *arguments)

    monkeypatch.setattr(writes, "patch", fail_once_for_the_volume)

    results = restore(system, f"ns/{namespace}")

    assert not failures
    assert results[CLAIM.kind, "data-db-0"]["outcome"] == "done"
    wait_for(lambda: phase_of(admin, claim) == "Bound", "the claim to be bound again")
    assert admin.get(claim)["spec"]["volumeName"] == volume["metadata"]["name"]
