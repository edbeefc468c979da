"""Specifies how deleted objects come back from their backups."""

import secrets

from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD, annotations
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP_UNTIL
from tests.environments import Env, workload
from tests.harness import outcomes
from tests.proxy import status_reply

EXPIRED = {"janitor/expires": "2020-01-01"}
RUN_ONCE = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
"""The spec of a pod that runs to its end."""


def create_expired(admin, namespace, name, api_version="v1", kind="ConfigMap", **fields):
    metadata = {"namespace": namespace, "name": name, "annotations": EXPIRED}
    return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})


def without_assigned_fields(obj):
    """Return the object without the fields that the server assigns anew when it is recreated."""
    assigned = ("uid", "resourceVersion", "creationTimestamp", "generation")
    metadata = {name: value for name, value in obj["metadata"].items() if name not in assigned}
    spec = {name: value for name, value in obj.get("spec", {}).items() if not name.startswith("clusterIP")}
    return obj | {"spec": spec, "metadata": metadata}


def some_backup_mentions(system, text):
    redis = system.ledger.store.redis
    return any(text in redis.get(key) for key in redis.scan_iter("deadhead:backup:*"))


def test_pruned_objects_come_back_equal_except_secrets_and_those_whose_name_is_taken(system, admin, namespace):
    env = Env(system, admin, namespace)
    wanted = env.maps(*"abcdef")  # With enough that stays, the prune is not refused as too large.
    env.plant(*wanted)
    *restorable, _secret, _taken = env.plant(
        env("ConfigMap", "settings", data={"greeting": "héllo"}),
        env("Deployment", "web", spec=workload()),
        env("Service", "front", spec={"ports": [{"port": 80}]}),
        env("Secret", "login", stringData={"password": secrets.token_hex(8)}),
        env("ConfigMap", "taken", data={"old": "1"}),
    )
    system.policy(environments={})
    system.worker()
    pruned = env.prune(wanted)
    assert "Secret data is never saved" in env.told(pruned)["login"]
    [newcomer] = env.plant(env("ConfigMap", "taken", data={"new": "2"}))

    command = system.cli("restore", "--job", pruned.job, "-o", "json")

    assert command.outcomes == {"settings": "done", "web": "done", "front": "done", "taken": "kept", "login": "failed"}
    for original in restorable:
        assert without_assigned_fields(admin.get(original)) == without_assigned_fields(original)
    assert admin.get(newcomer) == newcomer
    assert not some_backup_mentions(system, "login")


def test_an_expired_object_comes_back_with_a_mark_that_keeps_it(system, admin, namespace):
    obj = create_expired(admin, namespace, "lapsed", data={"a": "b"})
    system.serve(ttl={})
    assert system.do("object.expire", namespace=namespace).state is State.FINISHED
    assert not admin.get(obj)

    command = system.cli("restore", "configmap/lapsed", "-n", namespace)

    assert command.status == 0
    assert KEEP_UNTIL in annotations(admin.get(obj))
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"lapsed": "kept"}


def test_finished_work_comes_back_without_running_again(system, admin, namespace):
    def create_job(name):
        return create_expired(admin, namespace, name, "batch/v1", "Job", spec={"template": {"spec": RUN_ONCE}})

    done_job = create_job("done")
    running_job = create_job("running")
    older_job = create_job("older")
    long_ago = "2020-01-01T00:00:00Z"
    conditions = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
    admin.set_status(done_job, {"conditions": conditions, "startTime": long_ago, "completionTime": long_ago})
    pod = create_expired(admin, namespace, "once", kind="Pod", spec=RUN_ONCE | {"nodeName": "node"})
    admin.set_status(pod, {"phase": "Succeeded"})
    system.serve(ttl={})
    expired = system.do("object.expire", namespace=namespace)

    # An earlier release's backup does not say whether the work had finished, so it must be taken as finished.
    backups = system.ledger.backups
    older_uid = older_job["metadata"]["uid"]
    older_backup = {key: value for key, value in backups.get(older_uid).items() if key != "finished"}
    backups.put(older_uid, older_backup, 60)

    command = system.cli("restore", "--job", expired.id, "-o", "json")

    reasons = {result["name"]: result["reason"] for result in command.json["results"]}
    assert admin.get(done_job)["spec"]["suspend"] is True
    assert "suspended" in reasons["done"]
    assert admin.get(running_job)["spec"]["suspend"] is False
    assert "suspended" not in reasons["running"]
    assert admin.get(older_job)["spec"]["suspend"] is True
    assert admin.get(pod)["spec"]["schedulingGates"]
    assert "scheduling gate" in reasons["once"]


def test_a_namespace_comes_back_with_its_contents_except_secrets(system, managed_plane):
    admin = managed_plane.admin  # Only a plane with controllers finishes the deletion of a namespace.
    name = f"test-{secrets.token_hex(4)}"
    env = Env(system, admin, admin.namespace(name, annotations=dict(EXPIRED)))
    config_map, deployment, service, secret = env.plant(
        env("ConfigMap", "settings", data={"a": "b"}),
        env("Deployment", "web", spec=workload()),
        env("Service", "front", spec={"ports": [{"port": 80}], "selector": {"app": "web"}}),
        env("Secret", "login", stringData={"password": secrets.token_hex(8)}),
    )
    wait_for(lambda: admin.names(POD, name), "the Deployment's pod")
    system.serve(ttl={}, protect={"allowKinds": ["Namespace", "Secret"]}, via=managed_plane)
    expiry = system.send("object.expire", name=name, params={"kind": "namespace"})
    assert outcomes(system.settled(expiry, timeout=120)) == {name: "deleted"}
    assert f"Namespace {name}" in system.cli("audit", "-n", name, "--verb", "delete").stdout
    assert not some_backup_mentions(system, "login")

    command = system.cli("restore", f"ns/{name}", "-o", "json")

    assert command.outcomes == {name: "done", "settings": "done", "web": "done", "front": "done"}
    assert "1 Secret" in command.stdout
    assert admin.get(config_map)["data"] == {"a": "b"}
    assert admin.get(deployment)
    assert admin.get(service)
    assert not admin.get(secret)


def test_an_object_counts_as_restored_even_if_its_field_managers_cannot_be(system, admin, namespace, proxy):
    obj = create_expired(admin, namespace, "lapsed", data={"a": "b"})
    system.serve(ttl={}, via=proxy)
    system.do("object.expire", namespace=namespace)
    proxy.intercept = lambda request: status_reply(403) if request.method == "PATCH" else None

    command = system.cli("restore", "cm/lapsed", "-n", namespace, "-o", "json")

    [result] = command.json["results"]
    assert result["outcome"] == "done"
    assert "could not be handed back" in result["reason"]
    assert admin.get(obj)
