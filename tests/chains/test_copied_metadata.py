"""What a controller has copied from a parent is no reason to delete its child."""

import json

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube import writes
from deadhead.kube.mark_keys import JANITOR_EXPIRES, KEEP_UNTIL
from deadhead.kube.objects import POD, REPLICA_SET, SECRET, annotations
from deadhead.sandbox.web import Reply
from tests.environments import Env, workload
from tests.harness import outcomes

PAST = {JANITOR_EXPIRES: "2020-01-01"}


@pytest.fixture
def env(system, admin, namespace):
    return Env(system, admin, namespace)


def owned_by(obj, **more):
    """Make metadata with an owner reference to `obj`."""
    reference = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **more}
    return {"ownerReferences": [reference | {key: obj["metadata"][key] for key in ("name", "uid")}]}


def made_by_an_operator(env, name, source, kind="Secret", **metadata):
    """Create an object as an operator would, with the labels and annotations of `source` copied onto it."""
    copied = {key: source["metadata"].get(key) for key in ("labels", "annotations")}
    child = env(kind, name, metadata=copied | metadata)
    return writes.create(env.admin.cluster, env.admin.resource_of(child), child, "operator")


def test_a_prune_keeps_copies_and_still_takes_what_was_applied(system, admin, env):
    desired = env.maps("parent")
    elsewhere = admin.namespace(f"{env.namespace}-b")
    env.kubectl_apply([*desired, *env.maps("restored", "adopted"), env("ConfigMap", "labelled-later", label=None)])
    parent, restored, adopted, unlabelled = map(admin.get, env.maps("parent", "restored", "adopted", "labelled-later"))
    # These have the environment's label only because it was copied or added to them.
    made_by_an_operator(env, "no-owner", parent)
    made_by_an_operator(env, "no-controller", parent, **owned_by(parent))
    made_by_an_operator(env, "parent", parent)
    made_by_an_operator(env, "with-managed-fields", parent, managedFields=parent["metadata"]["managedFields"])
    replica = made_by_an_operator(env, "parent", parent, "ConfigMap", namespace=elsewhere)
    admin.patch(unlabelled, {"metadata": {"labels": parent["metadata"]["labels"]}})
    # These were applied as a part of the environment, whatever has happened to them since.
    admin.patch(adopted, {"metadata": owned_by(parent)})
    admin.delete(restored)
    made_by_an_operator(env, "restored", restored, "ConfigMap")
    system.serve(environments={})

    told = env.told(env.prune(desired, everywhere=True))

    assert {name for name, answer in told.items() if answer.startswith("deleted")} == {"restored", "adopted"}
    assert told["no-owner"].endswith(f"copied from ConfigMap {env.namespace}/parent")
    assert len(admin.names(SECRET, env.namespace)) == 4
    assert admin.get(replica)
    assert admin.get(unlabelled)


def test_a_copied_expiry_counts_for_nothing_and_an_objects_own_does(system, admin, env):
    env.kubectl_apply([env("ConfigMap", "parent", metadata={"annotations": PAST})])
    parent = admin.get(*env.maps("parent"))
    bare = {"metadata": {"annotations": PAST}}  # Unlike the parent, it has no last-applied annotation to copy.
    made_by_an_operator(env, "no-owner", parent)
    made_by_an_operator(env, "no-controller", bare, **owned_by(parent))
    made_by_an_operator(env, "controlled", bare, **owned_by(parent, controller=True))
    made_by_an_operator(env, "owner-gone", bare, **owned_by(parent | {"metadata": {"name": "gone", "uid": "gone"}}))
    admin.annotate(made_by_an_operator(env, "annotated-later", {"metadata": {}}, **owned_by(parent)), PAST)
    env.kubectl_apply([env("Secret", "applied", metadata={"annotations": PAST} | owned_by(parent))])
    admin.annotate(parent, {JANITOR_EXPIRES: None})
    ttl = {"includeResources": ["secrets"], "includeNamespaces": [env.namespace]}
    system.serve(ttl=ttl, protect={"allowKinds": ["Secret"]})

    found = outcomes(system.do("object.expire", namespace=env.namespace))

    copies = dict.fromkeys(["no-owner", "no-controller", "controlled", "owner-gone"], "kept")
    assert found == copies | {"annotated-later": "deleted", "applied": "deleted"}


def test_the_real_controllers_copy_to_a_replica_set_and_mean_a_template_for_its_pods(system, managed_plane, namespace):
    admin = managed_plane.admin
    env = Env(system, admin, admin.namespace(namespace))
    spec = workload()
    spec["template"]["metadata"]["annotations"] = PAST
    deployment = admin.create(env("Deployment", "web", metadata={"annotations": PAST}, spec=spec))
    wait_for(lambda: admin.names(POD, namespace), "its pod")
    admin.annotate(deployment, {JANITOR_EXPIRES: None})
    system.serve("dry-run", managed_plane, ttl={"includeResources": ["replicasets", "pods"]})

    results = {result.kind: result for result in system.do("object.expire", namespace=namespace).results}

    assert results["Pod"].outcome == "would-delete"
    assert results["ReplicaSet"].outcome == "kept"
    assert results["ReplicaSet"].reason == f"never expires: its {JANITOR_EXPIRES} counts as a copy from Deployment web"


@pytest.mark.parametrize(
    ("still_marked", "outcome"), [(None, "would-delete"), ("Deployment", "kept"), ("ReplicaSet", "kept")]
)
def test_a_keep_mark_that_is_taken_off_a_deployment_does_not_live_on_in_its_replica_set(
    system, managed_plane, namespace, still_marked, outcome
):
    admin = managed_plane.admin
    env = Env(system, admin, admin.namespace(namespace))
    marks = PAST | {KEEP_UNTIL: "2999-01-01"}
    deployment = admin.create(env("Deployment", "web", metadata={"annotations": marks}, spec=workload()))
    [replica_set] = wait_for(lambda: list(admin.cluster.list(REPLICA_SET, namespace)), "its ReplicaSet")
    if still_marked != "Deployment":
        admin.annotate(deployment, {KEEP_UNTIL: None})
    if still_marked == "ReplicaSet":
        admin.annotate(replica_set, {"deadhead.io/keep": "true"})
    assert KEEP_UNTIL in annotations(admin.get(replica_set))
    system.serve("dry-run", managed_plane, ttl={"includeResources": ["deployments"]})

    assert outcomes(system.do("object.expire", namespace=namespace)) == {"web": outcome}


@pytest.mark.parametrize("lacking", ["uid", "resourceVersion"])
def test_an_object_that_cannot_be_told_from_its_successor_is_kept_and_the_rest_go(system, admin, env, proxy, lacking):
    def strip_from_secrets(request):
        if request.method != "GET" or not request.path.endswith("/secrets"):
            return None
        listed = json.loads(proxy.forward(request).body)
        for secret in listed["items"]:
            del secret["metadata"][lacking]
        return Reply(body=listed)

    env.plant(env("Secret", "odd", metadata={"annotations": PAST}), *env.maps("wanted", "orphan"))
    env.plant(env("ConfigMap", "expired", label=None, metadata={"annotations": PAST}))
    proxy.intercept = strip_from_secrets
    system.serve(via=proxy, environments={}, ttl={"includeResources": ["secrets", "configmaps"]})

    expiry = env.told(system.do("object.expire", namespace=env.namespace))
    prune = env.told(env.prune(env.maps("wanted")))

    assert expiry["odd"] == prune["odd"] == f"kept: its server gives it no {lacking}, so it cannot be deleted safely"
    assert expiry["expired"].startswith("deleted")
    assert prune["orphan"].startswith("deleted")
