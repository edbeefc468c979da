"""Specifies the watcher: which changes become events, and how it recovers from broken watches and new policies."""

import asyncio
import threading

import pytest

from deadhead.base.processes import free_port, wait_for
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.fleet.snapshot import Snapshot, follow_policy
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import SHOOT
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot, remove_shoot
from deadhead.sandbox.web import Reply
from deadhead.schema.policy import load_policy
from producers.watcher.cluster import ClusterWatcher
from producers.watcher.publisher import Publisher
from tests.proxy import status_reply

SWEEP = None
"""The name in a sweep's event."""


@pytest.fixture
def shoots(namespace):
    """A `shoots` section under which a new shoot is not due yet."""
    return {"namespaces": [namespace], "maxAge": "1h"}


def event_names(system):
    return [event.name for event in system.events()]


def watch_requests(proxy):
    return [request for request in proxy.calls if "watch" in request.query]


def answer_the_first_watch(proxy, make_chunks):
    """Have the proxy stream those chunks for the first watch, and forward every other request."""

    def intercept(request):
        if "watch" in request.query and len(watch_requests(proxy)) == 1:
            return Reply(chunks=make_chunks())
        return None

    proxy.intercept = intercept


def test_only_a_change_that_can_alter_a_decision_is_an_event(system, admin, namespace, shoots):
    system.policy(shoots=shoots)
    system.watcher()

    shoot = plant_shoot(admin, namespace, "dev-1")  # This is an event.
    admin.set_status(shoot, {"lastOperation": {"type": "Reconcile", "progress": 10}})
    admin.annotate(shoot, {CONFIRMATION: "true", "note": "x"})
    admin.annotate(shoot, {KEEP: "true"})  # So is this.
    plant_shoot(admin, namespace, "last")

    wait_for(lambda: "last" in event_names(system), "the last event")
    assert event_names(system) == [SWEEP, "dev-1", "dev-1", "last"]


def test_a_silent_watch_is_given_up_and_what_it_missed_is_sent(system, admin, namespace, shoots, proxy):
    test_is_over = threading.Event()

    def stay_silent():
        test_is_over.wait(60)
        yield b"\n"

    answer_the_first_watch(proxy, stay_silent)
    system.policy(shoots=shoots, via=proxy, watch={"deadline": "3s"})
    system.watcher()
    wait_for(lambda: watch_requests(proxy), "the silent watch")

    plant_shoot(admin, namespace, "unseen")

    wait_for(lambda: "unseen" in event_names(system), "the shoot's event")
    test_is_over.set()


def test_an_expired_watch_lists_again_and_tells_of_the_missed_deletion(system, admin, namespace, shoots, proxy):
    shoot = plant_shoot(admin, namespace, "dev-1")
    versions_after_the_deletion = []

    def delete_unseen_and_expire():
        remove_shoot(admin, shoot)
        versions_after_the_deletion.append(int(admin.cluster.version(SHOOT, namespace)))
        yield b'{"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}\n'

    answer_the_first_watch(proxy, delete_unseen_and_expire)
    system.policy(shoots=shoots, via=proxy)

    system.watcher()

    wait_for(lambda: len(watch_requests(proxy)) >= 2, "the second watch")
    assert event_names(system) == [SWEEP, "dev-1", SWEEP]
    second_watch = watch_requests(proxy)[1]
    [watched_from] = second_watch.query["resourceVersion"]
    [version_after_the_deletion] = versions_after_the_deletion
    assert int(watched_from) >= version_after_the_deletion


def test_a_new_token_is_used_without_a_restart(system, plane, admin, namespace, proxy, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text(plane.tokens["deadhead"])
    revoked = set()
    proxy.intercept = lambda request: status_reply(401) if request.headers["authorization"] in revoked else None
    kubeconfig = plane.kubeconfig_for("deadhead", server=proxy.url, credentials={"tokenFile": str(token_file)})
    system.policy(pods={}, clusters={"default": {"kubeconfig": str(kubeconfig)}}, watch={"deadline": "2s"})
    system.worker()
    system.watcher()
    # Both the worker and the watcher have used the old token.
    system.do("pods.collect", namespace=namespace)
    wait_for(lambda: watch_requests(proxy), "a watch with the old token")

    token_file.write_text(plane.tokens["admin"] + "\n")
    revoked.add(f"Bearer {plane.tokens['deadhead']}")

    wait_for(lambda: watch_requests(proxy)[-1].headers["authorization"] not in revoked, "a watch with the new token")
    pod = admin.pod(namespace, "web", EVICTED)
    wait_for(lambda: not admin.get(pod), "the pod to go")


def test_a_dead_cluster_and_a_missing_crd_stop_no_other_watch(system, plane, admin, namespace, shoots, proxy):
    crd_is_installed = threading.Event()

    def hide_the_crd(request):
        if "gardener" in request.path and not crd_is_installed.is_set():
            return Reply(404, b"404 page not found")
        return None

    proxy.intercept = hide_the_crd
    dead_kubeconfig = plane.kubeconfig_for("deadhead", server=f"http://127.0.0.1:{free_port()}")
    clusters = {"default": {"kubeconfig": str(proxy.kubeconfig)}, "dead": {"kubeconfig": str(dead_kubeconfig)}}
    system.policy(clusters=clusters, shoots=shoots, pods={"clusters": list(clusters)})

    watcher = system.watcher()

    wait_for(lambda: "cannot reach cluster dead" in watcher.output(), "the dead cluster to be logged")
    wait_for(lambda: "does not serve" in watcher.output(), "the missing CRD to be logged")
    admin.pod(namespace, "web", EVICTED)
    wait_for(lambda: "web" in event_names(system), "the pod's event")

    crd_is_installed.set()

    wait_for(lambda: any(event.action == "shoot.retire" for event in system.events()), "the sweep of shoots")
    assert {event.cluster for event in system.events()} == {"default"}
    assert "Traceback" not in watcher.output()


def test_a_watcher_that_is_given_its_clusters_watches_no_others(system, plane, admin, namespace):
    clusters = {name: {"kubeconfig": str(plane.kubeconfig)} for name in ("default", "second", "other")}
    system.policy(clusters=clusters, pods={"clusters": list(clusters)})

    watcher = system.watcher("default", "second").watcher

    wait_for(lambda: not watcher.readiness(), "every watch to send its sweep")
    assert watcher.clusters == ["default", "second"]
    assert {event.cluster for event in system.events()} == {"default", "second"}


def test_a_resync_starts_no_job_for_an_object_that_merely_waits(system, admin, namespace, shoots):
    plant_shoot(admin, namespace, "dev-1")
    system.policy(shoots=shoots, watch={"resync": "1s"})
    system.worker()
    system.watcher()
    system.watcher()
    wait_for(system.ledger.objects.counts, "the shoot's record")

    def sweeps_run():
        return sum(job.progress.passes for job in system.ledger.jobs.in_states(*State) if not job.event.name)

    # Two of these may be the watchers' first sweeps. The others come from resyncs.
    wait_for(lambda: sweeps_run() >= 5, "several resyncs")
    assert not any(job.event.name for job in system.ledger.jobs.in_states(*State))


def test_two_watchers_under_a_new_policy_have_a_waiting_shoot_deleted_once(system, plane, admin, namespace, shoots):
    shoot = plant_shoot(admin, namespace, "dev-1")
    system.policy(shoots=shoots)
    old_processes = [system.worker(), system.watcher(), system.watcher()]
    wait_for(system.ledger.objects.counts, "the shoot's record")
    for process in old_processes:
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
    wait_for(lambda: len(watcher.reflectors) == 4, "the watches on pods, ConfigMaps, CRDs and APIServices")
    old_reflectors = watcher.reflectors

    system.policy(shoots={"namespaces": [namespace], "maxAge": "1d"}, watch={"deadline": "1s"})
    watcher.policy.current = Snapshot.of(load_policy(system.policy_file), watcher.policy.current)

    wait_for(lambda: [reflector.watch.resource for reflector in watcher.reflectors] == [SHOOT], "the new watch alone")
    wait_for(lambda: not watcher.readiness(), "the new watch to sync")
    wait_for(lambda: all(reflector.task.done() for reflector in old_reflectors), "the old watches to end")


def test_a_cluster_watcher_closes_although_its_kinds_change_at_that_moment(system):
    system.policy(ttl={"includeResources": ["configmaps"]})

    async def closes():
        publisher = Publisher(system.ledger, lambda _name: True)
        watcher = ClusterWatcher(follow_policy().current, "default", publisher, asyncio.Semaphore())
        # Close it while it waits for a change with a time limit, just as a change comes.
        while watcher.is_starting or not watcher._kinds_changed._waiters:
            await asyncio.sleep(0.01)
        watcher._kinds_changed.set()
        await asyncio.sleep(0)
        closed, _ = await asyncio.wait([asyncio.create_task(watcher.close())], timeout=30)
        return closed

    assert asyncio.run(closes())
