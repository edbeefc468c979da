"""A deletion that has no backup, or that could corrupt data, needs more than being due."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, MINUTE
from deadhead.kube.objects import CONFIG_MAP, POD, terminating
from deadhead.ledger import keys
from tests.chains.safety.objects import CONTAINERS, EXPIRED, by_name
from tests.harness import BACKUP_KEY, outcomes


def test_a_secret_goes_only_once_it_can_be_backed_up_alone_or_in_its_namespace(
    system, admin, namespace, make, namespace_object
):
    secret = make("login", kind="Secret", annotations=EXPIRED)
    admin.annotate(namespace_object, EXPIRED)
    ttl = {"includeNamespaces": [namespace], "includeResources": ["secrets", "namespaces"]}
    system.policy(ttl=ttl, protect={"allowKinds": ["Namespace"]})
    system.worker(env={"DEADHEAD_BACKUP_KEY": ""})

    results = by_name(system.do("object.expire"))

    assert admin.get(secret)
    assert not terminating(admin.get(namespace_object))
    for name in ("login", namespace):
        assert results[name].outcome == "held"
        assert "DEADHEAD_BACKUP_KEY" in results[name].reason

    system.stop_workers()
    system.worker(env={"DEADHEAD_BACKUP_KEY": BACKUP_KEY})
    wait_for(lambda: not admin.get(secret) and terminating(admin.get(namespace_object)), "both to go with a backup")


def test_a_deletion_whose_backup_does_not_fit_is_held_until_there_is_room(system, admin, namespace, make, ttl):
    # The megabyte for backups has room for two of the three.
    for name in "abc":
        admin.patch(make(name, annotations=EXPIRED), {"data": {"filler": "x" * 400_000}})
    system.serve(ttl=ttl, retention={"backupMegabytes": 1, "backups": "1h"})
    event = system.send("object.expire", namespace=namespace)

    [held] = [result for result in system.settled(event).results if result.outcome != "deleted"]

    assert held.outcome == "held"
    assert "retention.backupMegabytes" in held.reason

    # Redis expires backups in real time, which `skip` does not move. So this does what an hour would do.
    redis = system.ledger.store.redis
    for key in redis.keys(keys.BACKUP.of("*")):
        redis.delete(key)
        redis.zadd(keys.BACKUP_CHECKS, {key: 0})
    system.skip(10 * MINUTE)  # A held deletion is tried again that often.
    system.rest()
    assert not admin.names(CONFIG_MAP, namespace)


@pytest.mark.parametrize("node_is", ["deleted", "tainted"])
def test_a_pod_that_could_get_a_twin_is_forced_only_once_its_node_is_known_to_be_off(system, admin, namespace, node_is):
    """A forced pod may run on. Its replacement would then share its identity in a StatefulSet, or its volume."""
    node = admin.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})

    def plant_terminating_pod(name, owner_references=(), **spec):
        metadata = {"namespace": namespace, "name": name, "ownerReferences": list(owner_references)}
        spec = {"containers": CONTAINERS, "nodeName": namespace, **spec}
        pod = admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        # No kubelet is here to confirm the deletion, so the pod stays.
        admin.delete(admin.set_status(pod, {"phase": "Running"}), gracePeriodSeconds=1)

    stateful_set = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": True}
    plant_terminating_pod("db-0", owner_references=[stateful_set])
    plant_terminating_pod("mounting", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    plant_terminating_pod("web")
    system.serve(pods={})
    system.skip(10 * MINUTE)

    status = system.do("pods.collect", namespace=namespace)

    assert outcomes(status) == {"db-0": "stuck", "mounting": "stuck", "web": "deleted"}
    assert f"it may still be running on node {namespace}" in by_name(status)["db-0"].reason
    system.skip(HOUR)
    system.rest()
    assert admin.names(POD, namespace) == ["db-0", "mounting"]

    if node_is == "deleted":
        admin.delete(node)
    else:
        taint = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}
        admin.patch(node, {"spec": {"taints": [taint]}})
    system.skip(2 * MINUTE)
    wait_for(lambda: not admin.names(POD, namespace), "both to be forced")
