"""A cluster's whole life in the fleet, on two real API servers, with a worker and watchers as processes."""

import base64
import json
import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import format_time
from deadhead.kube.objects import SECRET
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot, remove_shoot
from deadhead.sandbox.web import Reply


@pytest.fixture
def member(managed_plane, namespace):
    managed_plane.admin.namespace(namespace)
    return managed_plane


def collected(member, namespace, name, within=30):
    pod = member.admin.pod(namespace, name, EVICTED)
    wait_for(lambda: not member.admin.get(pod), f"pod {name} to go", within)

    def deleters():
        deletions = (each for each in member.requests(namespace) if each["verb"] == "delete")
        accepted = (each for each in deletions if each.get("responseStatus", {}).get("code") == 200)
        return [each["user"]["username"] for each in accepted if each["objectRef"]["name"] == name]

    return wait_for(deleters, "the API server to log the deletion")


def watched(system, cluster):
    return any(name == cluster for name, _ in system.ledger.watchers.syncs())


def stored_anywhere(system, secret):
    redis = system.ledger.store.redis
    redis.config_set("rdbcompression", "no")
    redis.save()
    return [str(file) for file in system.folder.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]


def test_a_secrets_cluster_joins_has_its_token_rotated_and_leaves(system, admin, member, namespace):
    def data(token):
        return {"data": {"value": base64.b64encode(json.dumps(member.inline_kubeconfig(token)).encode()).decode()}}

    source = {"secrets": {"namespace": namespace, "selector": "fleet=true"}, "mode": "enforce"}
    system.policy(discover={"capi": source}, pods={"clusters": ["capi.*"]})
    env = {"TMPDIR": str(system.folder)}
    system.worker("--concurrency", "2", env=env)
    watcher = system.watcher(env=env)

    metadata = {"namespace": namespace, "name": "a", "labels": {"fleet": "true"}}
    secret = admin.create({"apiVersion": "v1", "kind": SECRET.kind, "metadata": metadata} | data("not-valid"))
    watcher.wait_until(lambda: "answered 401" in watcher.output())
    admin.patch(secret, data(token := member.tokens["deadhead"]))
    assert collected(member, namespace, "first") == ["deadhead"]

    system.cli("pause", "--cluster", "capi.a")
    pod = member.admin.pod(namespace, "held", EVICTED)
    [job] = wait_for(lambda: list(system.ledger.jobs.having(State.HELD)), "a held job")
    wait_for(lambda: watched(system, "capi.a"), "its watches to show")
    admin.delete(secret)

    wait_for(lambda: system.ledger.jobs.get(job.id).state is State.CANCELLED, "its job to end")
    wait_for(lambda: not watched(system, "capi.a"), "its watches to end")
    assert system.cli("explain", "pod/first", "-n", namespace, "-o", "json").outcomes == {"first": "deleted"}
    assert member.admin.delete(pod) and not stored_anywhere(system, token)


def test_a_shoot_joins_sleeps_and_wakes_and_a_dead_watchers_share_is_taken_over(
    system, admin, member, namespace, proxy
):
    def issue(request):
        """A stand-in for the subresource, which a CRD cannot have."""
        if not request.path.endswith("/adminkubeconfig"):
            return None
        config = base64.b64encode(json.dumps(member.inline_kubeconfig()).encode()).decode()
        return Reply(201, {"status": {"kubeconfig": config, "expirationTimestamp": format_time(time.time() + 600)}})

    proxy.intercept, name = issue, f"dev.{namespace}.a"
    source = {"gardener": {"namespaces": [namespace]}, "mode": "enforce"}
    system.policy(via=proxy, discover={"dev": source}, pods={"clusters": ["dev.*"]})
    system.worker()
    watchers = [system.watcher(), system.watcher()]
    wait_for(lambda: len(system.ledger.processes.alive("watcher")) == 2, "both watchers")
    time.sleep(2)

    shoot = plant_shoot(admin, namespace, "a")
    collected(member, namespace, "joined")
    wait_for(lambda: watched(system, name), "its watches to show")
    admin.patch(shoot, {"spec": {"hibernation": {"enabled": True}}})
    wait_for(lambda: not watched(system, name), "its watches to end")
    assert "asleep" in system.cli("clusters").stdout
    admin.patch(shoot, {"spec": {"hibernation": {"enabled": False}}})
    collected(member, namespace, "woken")

    [owner] = [each for each in watchers if f"{name}/pods" in each.output()]
    owner.kill()
    collected(member, namespace, "taken-over", within=60)
    remove_shoot(admin, shoot)
    assert name not in system.cli("clusters").stdout and not stored_anywhere(system, member.tokens["deadhead"])
