"""The guard holds for every chain, whoever sends the event."""

import secrets

from deadhead import Client
from deadhead.fleet.protection import KEEP, KEEP_UNTIL
from deadhead.kube.objects import annotations
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.snow import cluster_file, install_snow
from tests.environments import Env, workload
from tests.harness import outcomes


def expired(namespace, name, **marks):
    metadata = {"namespace": namespace, "name": name, "annotations": {"janitor/expires": "2020-01-01", **marks}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}}


def test_each_deleting_action_respects_dry_run_pause_and_protection(system, plane, admin, namespace):
    install_snow(admin)
    env, snow = Env(system, admin, namespace), cluster_file(namespace)
    wanted = env.maps("wanted")
    env.plant(*wanted)
    pairs = {
        "pods.collect": [admin.pod(namespace, name, EVICTED) for name in ("pod", "kept-pod")],
        "shoot.retire": [plant_shoot(admin, namespace, name) for name in ("shoot", "kept-shoot")],
        "object.expire": [admin.create(expired(namespace, name)) for name in ("expired", "kept-expired")],
        "environment.prune": env.plant(*env.maps("orphan", "kept-orphan")),
        "snow.delete": [admin.create(each) for each in snow[2:]],
    }
    for _, protected in pairs.values():
        admin.annotate(protected, {KEEP: "true"})
    client = Client(system.env["DEADHEAD_REDIS_URL"])

    def send_each(**fields):
        about = {"environment.prune": {"manifests": wanted}, "snow.delete": {"manifests": snow}}
        return {name: client.submit(name, **about.get(name, {"namespace": namespace}), **fields).id for name in pairs}

    def expect(events, outcome):
        for action, pair in pairs.items():
            found = outcomes(system.settled(events[action]))
            doomed, protected = (found.get(each["metadata"]["name"]) for each in pair)
            assert doomed == outcome and protected in ("kept", outcome == "held" and "held"), (action, found)

    shoots = {"namespaces": [namespace], "maxAge": "1ms"}
    sections = {"shoots": shoots, "pods": {}, "environments": {}, "snow": {}, "ttl": {}}
    system.policy("dry-run", **sections)
    worker = system.worker()
    expect(send_each(dry_run=False), "would-delete")
    worker.stop()

    system.policy(**sections)
    system.worker()
    expect(send_each(dry_run=True), "would-delete")
    system.ledger.limits.pause(None, "paused")
    events = send_each()
    expect(events, "held")
    assert not plane.writes(namespace)

    system.cli("resume")
    expect(events, "deleted")
    assert all(admin.get(protected) and not admin.get(doomed) for doomed, protected in pairs.values())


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
