"""What was deleted comes back from its backup."""

import secrets

from deadhead.fleet.protection import KEEP_UNTIL
from deadhead.kube.objects import annotations
from deadhead.ledger.queue.job import State
from tests.environments import Env, workload
from tests.harness import outcomes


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
