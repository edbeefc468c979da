import threading
import time

import pytest

from deadhead.base.processes import free_port, wait_for
from deadhead.features.shoots.rules import CONFIRMATION
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import SHOOT
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot, remove_shoot
from deadhead.sandbox.web import Reply
from deadhead.schema.policy import load_policy
from tests.proxy import status_reply


@pytest.fixture
def shoots(namespace):
    return {"namespaces": [namespace], "maxAge": "1h"}


def named(system):
    return [event.name for event in system.events()]


def watches(proxy):
    return [call for call in proxy.calls if "watch" in call.query]


def test_only_a_change_that_can_alter_a_decision_is_an_event(system, admin, namespace, shoots):
    system.policy(shoots=shoots)
    system.watcher()
    shoot = plant_shoot(admin, namespace, "dev-1")
    admin.set_status(shoot, {"lastOperation": {"type": "Reconcile", "progress": 10}})
    admin.annotate(shoot, {CONFIRMATION: "true", "note": "x"})
    admin.annotate(shoot, {KEEP: "true"})
    plant_shoot(admin, namespace, "last")

    wait_for(lambda: "last" in named(system), "the last event")
    assert named(system) == [None, "dev-1", "dev-1", "last"]


def test_a_silent_watch_is_given_up_and_what_it_missed_is_done(system, admin, namespace, shoots, proxy):
    over = threading.Event()

    def silence():
        over.wait(60)
        yield b"\n"

    proxy.intercept = lambda r: Reply(chunks=silence()) if "watch" in r.query and len(watches(proxy)) == 1 else None
    system.policy(shoots=shoots, via=proxy, watch={"deadline": "3s"})
    system.watcher()
    wait_for(lambda: watches(proxy), "the silent watch")
    plant_shoot(admin, namespace, "unseen")

    wait_for(lambda: "unseen" in named(system), "the shoot's event")
    over.set()


def test_an_expired_watch_lists_again_and_tells_of_the_missed_deletion(system, admin, namespace, shoots, proxy):
    shoot, gap = plant_shoot(admin, namespace, "dev-1"), []

    def expire():
        remove_shoot(admin, shoot)
        gap.append(int(admin.cluster.version(SHOOT, namespace)))
        yield b'{"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}\n'

    proxy.intercept = lambda r: Reply(chunks=expire()) if "watch" in r.query and len(watches(proxy)) == 1 else None
    system.policy(shoots=shoots, via=proxy)
    system.watcher()

    wait_for(lambda: len(watches(proxy)) == 2, "the second watch")
    assert named(system) == [None, "dev-1", None]
    assert int(watches(proxy)[1].query["resourceVersion"][0]) >= gap[0]


def test_a_new_token_is_used_without_a_restart(system, plane, admin, namespace, proxy, tmp_path):
    token, refused = tmp_path / "token", set()
    token.write_text(plane.tokens["deadhead"])
    proxy.intercept = lambda request: status_reply(401) if request.headers["authorization"] in refused else None
    kubeconfig = plane.kubeconfig_for("deadhead", server=proxy.url, credentials={"tokenFile": str(token)})
    system.policy(pods={}, clusters={"default": {"kubeconfig": str(kubeconfig)}}, watch={"deadline": "2s"})
    system.worker()
    system.watcher()
    system.do("pods.collect", namespace=namespace)

    token.write_text(plane.tokens["admin"] + "\n")
    refused.add(f"Bearer {plane.tokens['deadhead']}")

    wait_for(lambda: watches(proxy)[-1].headers["authorization"] not in refused, "a watch with the new token")
    pod = admin.pod(namespace, "web", EVICTED)
    wait_for(lambda: not admin.get(pod), "the pod to go")


def test_a_dead_cluster_and_a_missing_crd_stop_nothing_and_clusters_can_be_shared_out(
    system, plane, admin, namespace, shoots, proxy
):
    missing = threading.Event()
    missing.set()
    proxy.intercept = lambda r: Reply(404, b"404 page not found") if missing.is_set() and "gardener" in r.path else None
    dead = plane.kubeconfig_for("deadhead", server=f"http://127.0.0.1:{free_port()}")
    clusters = {name: {"kubeconfig": str(path)} for name, path in [("default", proxy.kubeconfig), ("dead", dead)]}
    clusters["theirs"] = {"kubeconfig": str(plane.kubeconfig)}
    system.policy(clusters=clusters, shoots=shoots, pods={"clusters": list(clusters)})

    watcher = system.watcher("default", "dead")

    wait_for(lambda: all(each in watcher.output() for each in ("cannot reach cluster dead", "does not serve")), "both")
    admin.pod(namespace, "web", EVICTED)
    wait_for(lambda: "web" in named(system), "the pod's event")
    missing.clear()
    wait_for(lambda: any(event.action == "shoot.retire" for event in system.events()), "the sweep of shoots")
    assert {event.cluster for event in system.events()} == {"default"} and "Traceback" not in watcher.output()


def test_two_watchers_resyncs_and_a_new_policy(system, plane, admin, namespace, shoots):
    shoot = plant_shoot(admin, namespace, "dev-1")
    system.policy(shoots=shoots, watch={"resync": "1s"})
    before = [system.worker(), system.watcher(), system.watcher()]
    wait_for(system.ledger.objects.counts, "its record")
    time.sleep(3)
    assert not any(job.event.name for job in system.ledger.jobs.having(*State)), "a resync starts no job for the shoot"
    for process in before:
        process.stop()

    system.policy(shoots=shoots | {"maxAge": "1s"})
    system.worker()
    system.watcher()
    system.watcher()

    wait_for(lambda: not admin.get(shoot), "the shoot to go under the new policy")
    system.rest()
    assert [verb for verb, *_ in plane.writes(namespace)] == ["patch", "delete"]


def test_a_new_snapshot_stops_the_watches_that_are_no_longer_wanted_and_starts_the_others(system, admin, namespace):
    system.policy(pods={}, ttl={"includeResources": ["configmaps"]})
    watcher = system.watcher().watcher
    wait_for(lambda: len(watcher.reflectors) == 4, "discovery")
    before = watcher.reflectors

    system.policy(shoots={"namespaces": [namespace], "maxAge": "1d"}, watch={"deadline": "1s"})
    watcher.policy.current = Snapshot.of(load_policy(system.policy_file), watcher.policy.current)

    wait_for(lambda: [each.watch.resource for each in watcher.reflectors] == [SHOOT], "the new watch alone")
    wait_for(lambda: not watcher.readiness(), "the new watch to sync")
    wait_for(lambda: all(each.task.done() for each in before), "the old ones to end")
