"""Everything that goes with an object counts."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.shoots.kyma.runtimes import RUNTIME
from deadhead.kube.objects import CLAIM, CONFIG_MAP, CRD, NAMESPACE, Resource, terminating
from deadhead.safety.marks import KEEP, KEEP_UNTIL
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.chains.safety.objects import CLAIM_SPEC, CONTAINERS, EXPIRED, by_name, references
from tests.environments import workload
from tests.harness import outcomes
from tests.samples import SAMPLES, Deleting


@pytest.mark.parametrize("action", [name for name, each in SAMPLES.items() if issubclass(each, Deleting)])
def test_an_owner_of_a_protected_object_is_kept_by_every_chain_but_the_pods(action, system, admin, namespace, make):
    sample = SAMPLES[action](system, admin, namespace)
    free, owner = sample.plant()
    make("evidence", make("between", owner), annotations={KEEP: "true"})
    make("litter", free, kind="ServiceAccount")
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
        assert record.dependents == {"ServiceAccount": 1}
        assert record.evidence.endswith("; takes with it 1 ServiceAccount")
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
    assert done == dict.fromkeys(names, "kept") | dict.fromkeys(going, "deleted") | {"claim": "blocked"}
    assert "takes with it 1 PersistentVolumeClaim, 1 Pod" in explained["reason"]
    assert f"it owns Runtime {namespace}/a-cluster" in plan["runtime"]["reason"]


def test_a_statefulset_stays_for_the_claim_that_its_controller_made_it_own(system, managed_plane, namespace):
    admin = managed_plane.admin
    spec = workload() | {
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data", "annotations": {KEEP: "true"}}, "spec": CLAIM_SPEC}],
    }
    metadata = {"namespace": admin.namespace(namespace), "name": "db", "annotations": EXPIRED}
    admin.create({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec})
    wait_for(lambda: any("ownerReferences" in each["metadata"] for each in admin.cluster.list(CLAIM, namespace)), "it")
    system.serve(ttl={}, protect={"allowKinds": [CLAIM.kind]}, via=managed_plane)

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


def test_a_namespace_is_kept_for_a_shoot_or_a_cluster_that_it_holds(system, admin, namespace, planned):
    admin.define(cluster := Resource("cluster.x-k8s.io/v1beta1", "Cluster", "clusters"))
    shoots, clusters, pods = (admin.namespace(f"{namespace}-{end}", annotations=EXPIRED) for end in "abc")
    plant_shoot(admin, shoots, "dev")
    admin.create(
        {"apiVersion": cluster.api_version, "kind": "Cluster", "metadata": {"namespace": clusters, "name": "c"}}
    )
    admin.pod(pods, "web")
    ttl = {"includeNamespaces": [shoots, clusters, pods], "includeResources": ["namespaces"]}
    system.policy(ttl=ttl, protect={"allowKinds": ["Namespace"]})

    plan = planned()

    assert [plan[name]["outcome"] for name in (shoots, clusters, pods)] == ["kept", "kept", "would-delete"]
    assert f"it holds Shoot {shoots}/dev" in plan[shoots]["reason"]
    assert f"it holds Cluster {clusters}/c: a Cluster stands for a whole cluster" in plan[clusters]["reason"]


def test_a_rule_on_openshifts_projects_is_refused_in_favour_of_namespaces(system, admin, namespace):
    """A CRD stands in for OpenShift's API."""
    admin.define(project := Resource("project.openshift.io/v1", "Project", "projects", namespaced=False))
    admin.create({"apiVersion": project.api_version, "kind": "Project", "metadata": {"name": "kube-system"}})
    system.policy(rules=[{"name": "r", "kinds": ["Project"], "namespaces": ["*"], "after": "0s"}])

    plan = system.cli("plan", "-o", "json")

    admin.delete(admin.cluster.get(CRD, None, str(project)))
    assert plan.status != 0 and "Namespace" in plan.stdout + plan.stderr and "would-delete" not in plan.stdout


def test_a_crd_is_kept_for_what_it_holds(system, admin, make, define, planned):
    kept, free = define("Kept"), define("Free")
    make("a", kind=kept.kind, api_version=kept.api_version, annotations={KEEP: "true"})
    make("a", kind=free.kind, api_version=free.api_version)
    rule = {"name": "r", "kinds": ["crd"], "when": f"object.metadata.name in {[str(kept), str(free)]}", "after": "0s"}
    system.policy(rules=[rule], protect={"allowKinds": [CRD.kind]})

    plan = planned()

    assert plan[str(kept)]["outcome"] == "kept" and "it holds Kept" in plan[str(kept)]["reason"]
    assert (plan[str(free)]["outcome"], plan[str(free)]["dependents"]) == ("would-delete", {"Free": 1})


def test_a_volume_that_is_erased_with_its_claim_is_that_claims_dependent(system, managed_plane, namespace, planned):
    admin = managed_plane.admin
    admin.namespace(namespace)
    volumes = {"marked": ("Delete", {KEEP: "true"}), "plain": ("Delete", {}), "retained": ("Retain", {KEEP: "true"})}
    claims = {}
    own_class = {"storageClassName": namespace}  # Or another test's pending claim could take a volume first.
    for name, (reclaim, marks) in volumes.items():
        metadata = {"name": f"{namespace}-{name}", "annotations": marks}
        storage = {"capacity": {"storage": "1Gi"}, "csi": {"driver": "absent.example.com", "volumeHandle": name}}
        spec = storage | own_class | {"accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": reclaim}
        admin.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
        claim = {"namespace": namespace, "name": name, "annotations": EXPIRED}
        spec = CLAIM_SPEC | own_class | {"volumeName": metadata["name"]}
        claims[name] = admin.create({"apiVersion": "v1", "kind": CLAIM.kind, "metadata": claim, "spec": spec})
    wait_for(lambda: all(admin.get(claim)["status"]["phase"] == "Bound" for claim in claims.values()), "the binding")
    ttl = {"includeNamespaces": [namespace], "includeResources": [CLAIM.plural]}
    system.serve(ttl=ttl, protect={"allowKinds": [CLAIM.kind]}, via=managed_plane)

    plan = planned()
    done = outcomes(system.do("object.expire", namespace=namespace))

    assert done == {"marked": "kept", "plain": "deleted", "retained": "deleted"}
    assert f"it would erase PersistentVolume {namespace}-marked" in plan["marked"]["reason"]
    assert (plan["plain"]["dependents"], plan["retained"]["dependents"]) == ({"PersistentVolume": 1}, {})


def test_a_dead_pod_stays_for_an_ephemeral_claim_that_is_marked_keep(system, managed_plane, namespace):
    admin = managed_plane.admin
    admin.namespace(namespace)
    for name, marks in (("marked", {KEEP: "true"}), ("plain", {})):
        template = {"metadata": {"annotations": marks}, "spec": CLAIM_SPEC}
        spec = {"containers": CONTAINERS, "volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": template}}]}
        metadata = {"namespace": namespace, "name": name}
        admin.set_status(admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}), EVICTED)
    wait_for(lambda: admin.names(CLAIM, namespace) == ["marked-v", "plain-v"], "the controller to make the claims")
    system.serve(pods={}, via=managed_plane)

    results = by_name(system.do("pods.collect", namespace=namespace))

    assert (results["marked"].outcome, results["plain"].outcome) == ("kept", "deleted")
    assert f"it owns PersistentVolumeClaim {namespace}/marked-v" in results["marked"].reason
    wait_for(lambda: admin.names(CLAIM, namespace) == ["marked-v"], "the other claim to go with its pod")


def test_a_secret_goes_only_with_an_opt_in_alone_or_in_its_namespace(system, admin, namespace, make, home):
    secret, control = make("login", kind="Secret", annotations=EXPIRED), make("control", annotations=EXPIRED)
    admin.annotate(home, EXPIRED)
    ttl = {"includeNamespaces": [namespace], "includeResources": ["configmaps", "secrets", "namespaces"]}
    system.serve(ttl=ttl, protect={"allowKinds": ["Namespace"]})

    results = by_name(system.do("object.expire"))

    assert not admin.get(control) and admin.get(secret) and not terminating(admin.get(home))
    for name in ("login", namespace):
        assert (results[name].outcome, results[name].remedy) == ("blocked", "name Secret in protect.allowKinds")
    system.serve(ttl=ttl, protect={"allowKinds": ["Namespace", "Secret"]})
    wait_for(lambda: not admin.get(secret) and terminating(admin.get(home)), "both to go under the new policy")


@pytest.mark.parametrize("release", ["deleted", "tainted"])
def test_a_pod_that_could_get_a_twin_is_forced_only_once_its_node_is_known_to_be_off(system, admin, namespace, release):
    node = admin.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})
    statefulset = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": True}]
    mounting = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
    for name, owners, more in (("db-0", statefulset, {}), ("mounting", [], mounting), ("web", [], {})):
        metadata = {"namespace": namespace, "name": name, "ownerReferences": owners}
        spec = {"containers": CONTAINERS, "nodeName": namespace, **more}
        pod = admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        admin.delete(admin.set_status(pod, {"phase": "Running"}), gracePeriodSeconds=1)
    pods = admin.resource_of(pod)
    system.serve(pods={})
    system.skip(600)

    results = by_name(system.do("pods.collect", namespace=namespace))

    assert {name: result.outcome for name, result in results.items()} == {
        "db-0": "stuck",
        "mounting": "stuck",
        "web": "deleted",
    }
    assert f"it may still be running on node {namespace}" in results["db-0"].reason
    system.skip(3600), system.rest()
    assert admin.names(pods, namespace) == ["db-0", "mounting"]
    if release == "deleted":
        admin.delete(node)
    else:
        taint = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}
        admin.patch(node, {"spec": {"taints": [taint]}})
    system.skip(120)
    wait_for(lambda: not admin.names(pods, namespace), "both to be forced")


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
