"""What was deleted comes back from its backup."""

import secrets

from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD, annotations
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP_UNTIL
from tests.environments import Env, workload
from tests.harness import outcomes
from tests.proxy import status_reply


def expired(namespace, name, **marks):
    metadata = {"namespace": namespace, "name": name, "annotations": {"janitor/expires": "2020-01-01", **marks}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}}


def comparable(obj):
    assigned = ("uid", "resourceVersion", "creationTimestamp", "generation")
    spec = {name: value for name, value in obj.get("spec", {}).items() if not name.startswith("clusterIP")}
    return obj | {"spec": spec, "metadata": {k: v for k, v in obj["metadata"].items() if k not in assigned}}


def test_prune_then_restore_gives_back_equal_objects_and_never_overwrites(system, admin, namespace):
    env, password = Env(system, admin, namespace), secrets.token_hex(8)
    wanted = env.maps(*"abcdef")
    env.plant(*wanted)
    *orphans, _secret, _taken = env.plant(
        env("ConfigMap", "settings", data={"greeting": "héllo"}),
        env("Deployment", "web", spec=workload()),
        env("Service", "front", spec={"ports": [{"port": 80}]}),
        env("Secret", "login", stringData={"password": password}),
        env("ConfigMap", "taken", data={"old": "1"}),
    )
    system.policy(environments={}, ttl={})
    system.worker()
    status = env.prune(wanted)
    assert "Secret data is never saved" in env.told(status)["login"]
    [newcomer] = env.plant(env("ConfigMap", "taken", data={"new": "2"}))

    command = system.cli("restore", "--job", status.job, "-o", "json")

    assert command.outcomes == {"settings": "done", "web": "done", "front": "done", "taken": "kept", "login": "failed"}
    assert [comparable(admin.get(each)) for each in orphans] == [comparable(each) for each in orphans]
    assert admin.get(newcomer) == newcomer
    redis = system.ledger.store.redis
    assert not any("login" in redis.get(name) for name in redis.scan_iter("deadhead:backup:*"))

    lapsed = admin.create(expired(namespace, "lapsed"))
    assert system.do("object.expire", namespace=namespace).state is State.FINISHED and not admin.get(lapsed)
    assert system.cli("restore", "configmap/lapsed", "-n", namespace).status == 0
    assert KEEP_UNTIL in annotations(admin.get(lapsed))
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"lapsed": "kept"}


def test_finished_work_comes_back_without_running_again(system, admin, namespace):
    def job(name):
        pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
        head = expired(namespace, name)["metadata"]
        return admin.create(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": head, "spec": {"template": {"spec": pod}}}
        )

    done, running, older, at = job("done"), job("running"), job("older"), "2020-01-01T00:00:00Z"
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    admin.set_status(done, {"conditions": conditions, "startTime": at, "completionTime": at})
    spec = {"restartPolicy": "Never", "nodeName": "node", "containers": [{"name": "a", "image": "a"}]}
    pod = admin.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": expired(namespace, "once")["metadata"], "spec": spec}
    )
    admin.set_status(pod, {"phase": "Succeeded"})
    system.serve(ttl={})
    status, backups = system.do("object.expire", namespace=namespace), system.ledger.blobs.backups
    as_released = {key: value for key, value in backups.get(older["metadata"]["uid"]).items() if key != "finished"}
    backups.put(older["metadata"]["uid"], as_released, 60)

    told = {
        each["name"]: each["reason"] for each in system.cli("restore", "--job", status.id, "-o", "json").json["results"]
    }

    assert [admin.get(each)["spec"]["suspend"] for each in (done, running, older)] == [True, False, True]
    assert "suspended" in told["done"] and "suspended" not in told["running"]
    assert admin.get(pod)["spec"]["schedulingGates"] and "scheduling gate" in told["once"]


def test_a_namespace_comes_back_with_its_contents_but_secrets(system, managed_plane):
    admin, name, password = managed_plane.admin, f"test-{secrets.token_hex(4)}", secrets.token_hex(8)
    env = Env(system, admin, admin.namespace(name, annotations={"janitor/expires": "2020-01-01"}))
    *kept, secret = env.plant(
        env("ConfigMap", "settings", data={"a": "b"}),
        env("Deployment", "web", spec=workload()),
        env("Service", "front", spec={"ports": [{"port": 80}], "selector": {"app": "web"}}),
        env("Secret", "login", stringData={"password": password}),
    )
    wait_for(lambda: admin.names(POD, name), "the Deployment's pod")
    system.serve(ttl={}, protect={"allowKinds": ["Namespace", "Secret"]}, via=managed_plane)
    assert outcomes(system.settled(system.send("object.expire", name=name, params={"kind": "namespace"}), 120)) == {
        name: "deleted"
    }
    assert f"Namespace {name}" in system.cli("audit", "-n", name, "--verb", "delete").stdout
    redis = system.ledger.store.redis
    assert not any("login" in redis.get(each) for each in redis.scan_iter("deadhead:backup:*"))

    command = system.cli("restore", f"ns/{name}", "-o", "json")

    assert (
        command.outcomes == dict.fromkeys((name, "settings", "web", "front"), "done") and "1 Secret" in command.stdout
    )
    assert admin.get(kept[0])["data"] == {"a": "b"} and all(map(admin.get, kept)) and not admin.get(secret)


def test_an_object_that_is_back_is_reported_so_though_its_managers_are_not(system, admin, namespace, proxy):
    obj = admin.create(expired(namespace, "lapsed"))
    system.serve(ttl={}, via=proxy)
    system.do("object.expire", namespace=namespace)
    proxy.intercept = lambda request: status_reply(403) if request.method == "PATCH" else None

    [result] = system.cli("restore", "cm/lapsed", "-n", namespace, "-o", "json").json["results"]

    assert result["outcome"] == "done" and "could not be handed back" in result["reason"] and admin.get(obj)
