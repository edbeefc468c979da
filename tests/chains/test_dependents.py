"""A deletion is all that it takes with it."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.shoots.kyma.runtimes import RUNTIME
from deadhead.fleet.dependents import Dependents
from deadhead.fleet.protection import KEEP, KEEP_UNTIL
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, Resource
from deadhead.sandbox.admin import EVICTED
from deadhead.schema.policy import load_policy
from tests.environments import workload
from tests.harness import outcomes
from tests.proxy import status_reply
from tests.samples import SAMPLES, Deleting

EXPIRED = {"janitor/expires": "2020-01-01"}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def references(*owners):
    return [
        {"apiVersion": each["apiVersion"], "kind": each["kind"]}
        | {key: each["metadata"][key] for key in ("name", "uid")}
        for each in owners
    ]


@pytest.fixture
def make(admin, namespace):
    def make(name, *owners, kind="ConfigMap", api_version="v1", **metadata):
        metadata = {"namespace": namespace, "name": name, "ownerReferences": references(*owners)} | metadata
        spec = {"spec": CLAIM} if kind == "PersistentVolumeClaim" else {}
        return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **spec})

    return make


@pytest.fixture
def ttl(namespace):
    return {"includeNamespaces": [namespace], "includeResources": ["configmaps", "namespaces"]}


@pytest.mark.parametrize("action", [name for name, each in SAMPLES.items() if issubclass(each, Deleting)])
def test_an_owner_of_a_protected_object_is_kept_by_every_chain_but_the_pods(action, system, admin, namespace, make):
    sample = SAMPLES[action](system, admin, namespace)
    free, owner = sample.plant()
    make("evidence", make("between", owner), annotations={KEEP: "true"})
    make("litter", free, kind="Secret")
    system.serve(**sample.sections())

    results = {each.uid: each for each in system.settled(sample.send()).results}

    kept, [record] = (
        results[owner["metadata"]["uid"]],
        [each for each in system.audit() if each.may_have_deleted and each.uid == free["metadata"]["uid"]],
    )
    if action == "pods.collect":
        assert kept.outcome == "deleted" and not record.dependents
    else:
        assert f"it owns ConfigMap {namespace}/evidence" in kept.reason and admin.get(owner) == owner
        assert record.dependents == {"Secret": 1} and record.evidence.endswith("; takes with it 1 Secret")
    assert not admin.get(free)


def test_what_protects_an_owner_and_what_does_not(system, admin, namespace, make, ttl):
    admin.define(RUNTIME)
    names = ("claim", "ephemeral", "kept-ephemeral", "runtime", "labelled", "dated", "shared", "cycle", "plain")
    owners = {name: make(name, annotations=EXPIRED) for name in names}
    make("data", owners["claim"], kind="PersistentVolumeClaim")
    for name, marks in (("ephemeral", {}), ("kept-ephemeral", {KEEP: "true"})):
        pod = admin.pod(namespace, name, ownerReferences=references(owners[name]))
        make(f"{name}-scratch", pod, kind="PersistentVolumeClaim", annotations=marks)
    make("a-cluster", owners["runtime"], kind=RUNTIME.kind, api_version=RUNTIME.api_version)
    make("by-label", owners["labelled"], labels={KEEP: "true"})
    make("until", owners["dated"], labels={KEEP_UNTIL: "2999-01-01"})
    make("two-owners", owners["shared"], make("other"), annotations={KEEP: "true"})
    admin.patch(owners["cycle"], {"metadata": {"ownerReferences": references(make("back", owners["cycle"]))}})
    make("survivor", owners["plain"], make("staying"))
    system.serve(ttl=ttl)

    plan = {each["name"]: each for each in system.cli("plan", "-o", "json").json["results"]}
    [explained] = system.cli("explain", "configmap/ephemeral", "-n", namespace, "-o", "json").json["results"]
    done = outcomes(system.do("object.expire"))

    going = {name: each["dependents"] for name, each in plan.items() if each["outcome"] == "would-delete"}
    assert going == {"ephemeral": {"PersistentVolumeClaim": 1, "Pod": 1}, "cycle": {"ConfigMap": 1}, "plain": {}}
    assert done == {name: "deleted" if name in going else "kept" for name in names}
    assert "takes with it 1 PersistentVolumeClaim, 1 Pod" in explained["reason"]
    assert f"it owns Runtime {namespace}/a-cluster" in plan["runtime"]["reason"]


def test_a_statefulset_stays_for_the_claim_that_its_controller_made_it_own(system, managed_plane, namespace):
    admin = managed_plane.admin
    spec = workload() | {
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data", "annotations": {KEEP: "true"}}, "spec": CLAIM}],
    }
    metadata = {"namespace": admin.namespace(namespace), "name": "db", "annotations": EXPIRED}
    admin.create({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec})
    claims = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    wait_for(lambda: any("ownerReferences" in each["metadata"] for each in admin.cluster.list(claims, namespace)), "it")
    system.serve(ttl={}, protect={"allowKinds": [claims.kind]}, via=managed_plane)

    [result] = system.do("object.expire", namespace=namespace, name="db", params={"kind": "StatefulSet"}).results

    assert result.outcome == "kept" and f"it owns PersistentVolumeClaim {namespace}/data-db-0" in result.reason


def test_a_cluster_scoped_owner_is_followed_into_every_namespace(system, admin, namespace, make, ttl):
    owner = admin.annotate(admin.cluster.get(NAMESPACE, None, namespace), EXPIRED)
    make("elsewhere", owner, namespace=admin.namespace(f"{namespace}-vault"))
    make("inside")

    def planned(**protect):
        system.policy(ttl=ttl, protect={"allowKinds": ["Namespace"], **protect})
        return system.cli("plan", "-o", "json").json["results"][0]

    assert planned()["dependents"] == {"ConfigMap": 2}
    assert f"it owns ConfigMap {namespace}-vault/elsewhere" in planned(namespaces=["*-vault"])["reason"]


def test_a_batch_scans_once_and_names_the_kinds_that_it_cannot_see(system, admin, namespace, make, ttl, proxy):
    admin.define(widgets := Resource(f"{namespace}.example.com/v1", "Widget", "widgets"))
    for number in range(30):
        make(f"c{number}", annotations=EXPIRED)
    faults = {"secrets": 403, widgets.plural: 503}
    proxy.intercept = lambda call: status_reply(code) if (code := faults.get(call.path.rpartition("/")[2])) else None
    system.serve(ttl=ttl, via=proxy)

    assert set(outcomes(system.do("object.expire", namespace=namespace)).values()) == {"deleted"}

    [scan] = [call for call in proxy.calls if call.path.endswith("/services")]
    assert "PartialObjectMetadataList" in scan.headers["accept"] and f"/namespaces/{namespace}/" in scan.path
    for record in (each for each in system.audit() if each.verb == "delete"):
        assert "cannot look for dependents among secrets" in record.evidence and str(widgets) in record.evidence


def test_a_recent_scan_spares_the_kinds_with_nothing_owned_only_for_a_job_that_was_due_before_it(
    system, namespace, make, proxy, monkeypatch
):
    system.policy(via=proxy)
    snapshot, owner = Snapshot.of(load_policy(system.policy_file)), make("owner")
    make("first", owner)

    def counts(due_for):
        return Dependents(snapshot.cluster("default"), due_for=due_for).of(owner, snapshot.policy, time.time()).counts

    monkeypatch.setattr("deadhead.fleet.dependents.SURVEY_GOOD_FOR", 3600)
    assert counts(due_for=0) == {"ConfigMap": 1}
    make("second", owner)
    proxy.calls.clear()
    assert counts(due_for=60) == {"ConfigMap": 2}
    assert [call.path.rpartition("/")[2] for call in proxy.calls] == ["configmaps"]

    make("of-a-new-kind", owner, kind="Secret")
    assert counts(due_for=0) == {"ConfigMap": 2, "Secret": 1}
    make("of-another", owner, kind="ServiceAccount")
    monkeypatch.setattr("deadhead.fleet.dependents.SURVEY_GOOD_FOR", 0)
    assert counts(due_for=60) == {"ConfigMap": 2, "Secret": 1, "ServiceAccount": 1}


def test_a_kind_that_a_recent_scan_could_list_is_not_given_up_at_one_refusal(system, make, proxy, monkeypatch):
    monkeypatch.setattr("deadhead.fleet.dependents.SURVEY_GOOD_FOR", 3600)
    system.policy(via=proxy)
    snapshot, owner = Snapshot.of(load_policy(system.policy_file)), make("owner")
    make("evidence", owner, annotations={KEEP: "true"})

    def objection():
        return Dependents(snapshot.cluster("default"), due_for=60).of(owner, snapshot.policy, time.time()).objection

    assert objection()
    refusals = iter([status_reply(403)])  # As from an API server whose authorizer has not synced.
    proxy.intercept = lambda _: next(refusals, None)
    assert objection()


@pytest.mark.parametrize("fault", [429, 500, 503])
def test_a_passing_failure_of_the_scan_delays_the_deletion(system, admin, namespace, make, ttl, proxy, fault):
    make("data", owner := make("owner", annotations=EXPIRED), kind="PersistentVolumeClaim")
    proxy.intercept = lambda call: status_reply(fault) if call.path.endswith("/persistentvolumeclaims") else None
    system.serve(ttl=ttl, via=proxy, retries={"expire.delete": {"attempts": 2}})

    [result] = system.do("object.expire", namespace=namespace).results

    assert result.outcome == "failed" and "dependents among persistentvolumeclaims" in result.reason
    assert admin.get(owner)


def test_keep_as_a_label_protects_a_pod_and_costs_no_scan(system, admin, namespace, proxy):
    admin.pod(namespace, "labelled", EVICTED, labels={KEEP: "true"}, annotations={KEEP: "false"})
    admin.pod(namespace, "free", EVICTED, labels={KEEP: "false"})
    system.serve(pods={}, via=proxy)

    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"labelled": "kept", "free": "deleted"}
    assert not any(call.path.endswith(CONFIG_MAP.plural) for call in proxy.calls)


def test_a_deletion_whose_backup_does_not_fit_is_held_until_there_is_room(system, admin, namespace, make, ttl):
    for name in "abc":
        admin.patch(make(name, annotations=EXPIRED), {"data": {"filler": "x" * 400_000}})
    system.serve(ttl=ttl, retention={"backupMegabytes": 1, "backups": "2s"})
    event = system.send("object.expire", namespace=namespace)

    [held] = [each for each in system.settled(event).results if each.outcome != "deleted"]

    assert held.outcome == "held" and "retention.backupMegabytes" in held.reason
    time.sleep(4)  # Redis expires the backups by its own clock.
    system.skip(600)
    system.rest()
    assert not admin.names(CONFIG_MAP, namespace)


@pytest.mark.parametrize("may_list_everywhere", [True, False])
def test_across_many_namespaces_a_kind_without_objects_is_asked_for_once(
    system, admin, namespace, proxy, define, monkeypatch, may_list_everywhere
):
    monkeypatch.setattr("deadhead.fleet.dependents.SURVEY_GOOD_FOR", 3600)

    def create(resource, place, **metadata):
        metadata = {"namespace": place, "name": "a", **metadata}
        return admin.create({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata})

    rare, unused = define("Rare"), define("Unused")
    owners = [create(CONFIG_MAP, admin.namespace(f"{namespace}-{number}")) for number in range(6)]
    last = owners[-1]["metadata"]
    create(
        rare,
        last["namespace"],
        ownerReferences=[{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": last["uid"]}],
    )
    if not may_list_everywhere:
        proxy.intercept = lambda call: status_reply(403) if call.path in (rare.path(), unused.path()) else None
    system.policy(via=proxy)
    snapshot = Snapshot.of(load_policy(system.policy_file))
    dependents = Dependents(snapshot.cluster("default"))

    found = [dependents.of(each, snapshot.policy, time.time()) for each in owners]

    assert [each.counts for each in found] == [{}] * 5 + [{"Rare": 1}] and str(rare) not in found[-1].unseen
    asked = sum(call.path.endswith(f"/{unused.plural}") for call in proxy.calls)
    assert asked == (3 if may_list_everywhere else 7)
