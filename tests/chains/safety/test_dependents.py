"""Everything that goes with an object counts: if a dependent is protected, the object is kept."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.shoots.kyma.runtimes import RUNTIME
from deadhead.kube.mark_keys import KEEP, KEEP_UNTIL
from deadhead.kube.objects import CLAIM, CRD, Resource
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.chains.safety.objects import CLAIM_SPEC, CONTAINERS, EXPIRED, by_name, references
from tests.environments import workload
from tests.harness import outcomes
from tests.samples import SAMPLES, Deleting


@pytest.mark.parametrize("action", [action for action, sample in SAMPLES.items() if issubclass(sample, Deleting)])
def test_what_owns_a_protected_object_is_kept_by_every_chain_but_the_pods(action, system, admin, namespace, make):
    sample = SAMPLES[action](system, admin, namespace)
    control, owning = sample.plant()
    make("evidence", make("between", owning), annotations={KEEP: "true"})
    make("litter", control, kind="ServiceAccount")
    system.serve(**sample.sections())

    results = {result.uid: result for result in system.settled(sample.send()).results}

    owning_result = results[owning["metadata"]["uid"]]
    deletions = [record for record in system.audit() if record.may_have_deleted]
    [control_record] = [record for record in deletions if record.uid == control["metadata"]["uid"]]
    if action == "pods.collect":  # A dead pod's dependents are only its ephemeral claims.
        assert owning_result.outcome == "deleted"
        assert not control_record.dependents
    else:
        assert f"it owns ConfigMap {namespace}/evidence" in owning_result.reason
        assert admin.get(owning) == owning
        assert control_record.dependents == {"ServiceAccount": 1}
        assert control_record.evidence.endswith("; takes with it 1 ServiceAccount")
    assert not admin.get(control)


def test_which_dependents_keep_their_owning_object_and_which_do_not(system, admin, namespace, make, ttl, planned):
    admin.define(RUNTIME)
    names = ("claim", "ephemeral", "kept-ephemeral", "runtime", "labelled", "dated", "shared", "cycle", "plain")
    owning = {name: make(name, annotations=EXPIRED) for name in names}
    # A claim needs an entry in `protect.allowKinds`, unless only pods own it.
    make("data", owning["claim"], kind="PersistentVolumeClaim")
    for name, marks in (("ephemeral", {}), ("kept-ephemeral", {KEEP: "true"})):
        pod = admin.pod(namespace, name, ownerReferences=references(owning[name]))
        make(f"{name}-scratch", pod, kind="PersistentVolumeClaim", annotations=marks)
    # These dependents are protected by their kind or by a keep mark.
    make("a-cluster", owning["runtime"], kind=RUNTIME.kind, api_version=RUNTIME.api_version)
    make("by-label", owning["labelled"], labels={KEEP: "true"})
    make("until", owning["dated"], labels={KEEP_UNTIL: "2999-01-01"})
    make("owned-twice", owning["shared"], make("other"), annotations={KEEP: "true"})
    # These are not: one owns its own owning object, and one stays because a second owning object does.
    admin.patch(owning["cycle"], {"metadata": {"ownerReferences": references(make("back", owning["cycle"]))}})
    make("survivor", owning["plain"], make("staying"))
    system.serve(ttl=ttl)

    plan = planned()
    [explained] = system.cli("explain", "configmap/ephemeral", "-n", namespace, "-o", "json").json["results"]
    done = outcomes(system.do("object.expire"))

    going = {name: result["dependents"] for name, result in plan.items() if result["outcome"] == "would-delete"}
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

    def a_claim_is_owned():
        return any("ownerReferences" in claim["metadata"] for claim in admin.cluster.list(CLAIM, namespace))

    wait_for(a_claim_is_owned, "the controller to give the claim its owner reference")
    system.serve(ttl={}, protect={"allowKinds": [CLAIM.kind]}, via=managed_plane)

    [result] = system.do("object.expire", namespace=namespace, name="db", params={"kind": "StatefulSet"}).results

    assert result.outcome == "kept"
    assert f"it owns PersistentVolumeClaim {namespace}/data-db-0" in result.reason


def test_the_dependents_of_a_cluster_scoped_object_are_found_in_every_namespace(
    system, admin, namespace, namespace_object, make, ttl
):
    admin.annotate(namespace_object, EXPIRED)
    make("elsewhere", namespace_object, namespace=admin.namespace(f"{namespace}-vault"))
    make("inside")

    def plan_with(**protect):
        system.policy(ttl=ttl, protect={"allowKinds": ["Namespace"], **protect})
        return system.cli("plan", "-o", "json").json["results"][0]

    assert plan_with()["dependents"] == {"ConfigMap": 2}
    assert f"it owns ConfigMap {namespace}-vault/elsewhere" in plan_with(namespaces=["*-vault"])["reason"]


def test_a_namespace_is_kept_for_a_shoot_or_a_cluster_that_it_holds(system, admin, namespace, planned):
    cluster = Resource("cluster.x-k8s.io/v1beta1", "Cluster", "clusters")
    admin.define(cluster)
    # Three expired Namespaces, each named here for what it holds.
    shoots, clusters, pods = (admin.namespace(f"{namespace}-{suffix}", annotations=EXPIRED) for suffix in "abc")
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
    """Deleting a Project would get past its Namespace's protection. A CRD stands in for OpenShift's API."""
    project = Resource("project.openshift.io/v1", "Project", "projects", namespaced=False)
    admin.define(project)
    admin.create({"apiVersion": project.api_version, "kind": "Project", "metadata": {"name": "kube-system"}})
    system.policy(rules=[{"name": "r", "kinds": ["Project"], "namespaces": ["*"], "after": "0s"}])

    plan = system.cli("plan", "-o", "json")

    admin.delete(admin.cluster.get(CRD, None, str(project)))  # Later tests share this API server.
    assert plan.status != 0
    assert "Namespace" in plan.stdout + plan.stderr
    assert "would-delete" not in plan.stdout


def test_a_crd_is_kept_for_what_it_holds(system, admin, make, define, planned):
    kept = define("Kept")
    free = define("Free")
    make("a", kind=kept.kind, api_version=kept.api_version, annotations={KEEP: "true"})
    make("a", kind=free.kind, api_version=free.api_version)
    rule = {"name": "r", "kinds": ["crd"], "when": f"object.metadata.name in {[str(kept), str(free)]}", "after": "0s"}
    system.policy(rules=[rule], protect={"allowKinds": [CRD.kind]})

    plan = planned()

    assert plan[str(kept)]["outcome"] == "kept"
    assert "it holds Kept" in plan[str(kept)]["reason"]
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

        spec = CLAIM_SPEC | own_class | {"volumeName": metadata["name"]}
        metadata = {"namespace": namespace, "name": name, "annotations": EXPIRED}
        claims[name] = admin.create({"apiVersion": "v1", "kind": CLAIM.kind, "metadata": metadata, "spec": spec})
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
        pod = admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        admin.set_status(pod, EVICTED)
    wait_for(lambda: admin.names(CLAIM, namespace) == ["marked-v", "plain-v"], "the controller to make the claims")
    system.serve(pods={}, via=managed_plane)

    results = by_name(system.do("pods.collect", namespace=namespace))

    assert (results["marked"].outcome, results["plain"].outcome) == ("kept", "deleted")
    assert f"it owns PersistentVolumeClaim {namespace}/marked-v" in results["marked"].reason
    wait_for(lambda: admin.names(CLAIM, namespace) == ["marked-v"], "the other claim to go with its pod")
