"""Clusters that join, leave, come back as another, or go by two names."""

import json
import threading
from pathlib import Path

import pytest

from deadhead.base.processes import wait_for
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from tests.harness import outcomes
from tests.proxy import status_reply

EVERYWHERE = {"clusters": ["*"]}


def collect(system, cluster, pod):
    return system.send("pods.collect", cluster=cluster, **{key: pod["metadata"][key] for key in ("namespace", "name")})


def test_a_source_is_in_dry_run_until_it_says_otherwise(system, member, folder, evict):
    (folder / "a").write_bytes(member.kubeconfig.read_bytes())
    system.serve(discover={"lab": {"folder": "fleet"}}, pods=EVERYWHERE)
    pod = evict("web")

    assert outcomes(system.settled(collect(system, "lab.a", pod))) == {"web": "would-delete"}
    command = system.cli("run", "-o", "json")
    assert command.outcomes["web"] == "would-delete" and "`discover.lab.mode` is dry-run" in command.stderr
    assert member.admin.get(pod)


def test_a_joining_cluster_disturbs_no_other(system, member, proxy, folder, evict):
    system.policy(via=proxy, discover={"lab": {"folder": "fleet", "mode": "enforce"}}, pods=EVERYWHERE)
    system.worker()
    watcher = system.watcher().watcher
    [before], digests = wait_for(lambda: watcher.reflectors, "a watch"), system.ledger.processes.policies().keys()
    pod = evict("web")

    (folder / "a").write_bytes(member.kubeconfig.read_bytes())

    wait_for(lambda: not member.admin.get(pod), "its pod to go")
    assert before in watcher.reflectors and system.ledger.processes.policies().keys() == digests


def test_a_failed_list_is_not_an_empty_fleet(system, member, proxy, secret, secrets, evict):
    secret("a", value=member.inline_kubeconfig())
    system.policy(via=proxy, discover={"capi": secrets}, pods={"clusters": ["capi.*"]})
    system.worker()
    watcher = system.watcher().watcher
    system.ledger.pauses.add("capi.a", "test", "paused")
    held = collect(system, "capi.a", pod := evict("web"))
    system.settled(held)

    proxy.intercept = lambda _: status_reply(503)

    wait_for(lambda: "discover.capi: cluster default answered 503" in str(watcher.readiness()), "the failure")
    assert "capi.a" in watcher.clusters and system.ledger.status(held).state is State.HELD
    assert system.cli("resume", "--cluster", "capi.a").status == 0
    wait_for(lambda: not member.admin.get(pod), "its work to go on")


def test_an_event_for_a_cluster_that_the_worker_has_not_seen_join_waits(system, member, proxy, secret, secrets, evict):
    seeing = threading.Event()
    proxy.intercept = lambda request: None if "watch" not in request.query or seeing.wait(60) else status_reply(503)
    system.serve(via=proxy, discover={"capi": secrets}, pods=EVERYWHERE)
    wait_for(lambda: any("watch" in call.query for call in proxy.calls), "the watch")
    secret("a", value=member.inline_kubeconfig())

    early, wrong = (collect(system, name, pod) for pod in [evict("web")] for name in ("capi.a", "capi.typo"))

    status = system.settled(wrong)
    assert (status.state, status.results[0].reason) == (State.CANCELLED, "cluster capi.typo is not in the fleet")
    seeing.set()
    assert outcomes(system.settled(early)) == {"web": "deleted"}


@pytest.mark.parametrize("worker_was_there", [True, False])
def test_a_cluster_that_is_made_again_inherits_no_job(
    system, plane, admin, member, namespace, secret, secrets, evict, worker_was_there
):
    secret("a", value=plane.inline_kubeconfig())
    system.serve(discover={"capi": secrets}, pods={"clusters": ["capi.*"]})
    system.ledger.pauses.add("capi.a", "test", "paused")
    held = collect(system, "capi.a", old := admin.pod(namespace, "web", EVICTED))
    system.settled(held)
    assert system.ledger.objects.get(old["metadata"]["uid"])
    namesake = evict("web")

    if not worker_was_there:
        system.stop_workers()
    secret("a", value=member.inline_kubeconfig())
    if not worker_was_there:
        system.worker()

    status = system.until(held, lambda status: status.state is State.CANCELLED)
    assert "no longer the one that this was meant for" in status.results[0].reason
    wait_for(lambda: not system.ledger.objects.counts(), "the old cluster's records to go")
    system.cli("resume")
    system.rest()
    assert member.admin.get(namesake) and admin.get(old)
    assert outcomes(system.settled(collect(system, "capi.a", namesake))) == {"web": "deleted"}


def test_a_process_that_still_sees_the_old_cluster_cannot_undo_the_change(ledger):
    made_again = ledger.clusters.made_again
    assert made_again("a", "old/ca") == made_again("a", "old/rotated") == made_again("a", "/rotated") == 0
    since = made_again("a", "new/other")
    assert since > 0 and made_again("a", "old/rotated") is None and made_again("a", "new/other") == since


@pytest.mark.parametrize(("own", "theirs"), [("dry-run", "enforce"), ("enforce", "dry-run")])
def test_one_cluster_under_two_names_has_the_stricter_mode(system, member, folder, evict, fleet, own, theirs):
    other_way = member.inline_kubeconfig()
    other_way["clusters"][0]["cluster"] = {"server": f"{member.url}//", "insecure-skip-tls-verify": True}
    (folder / "a").write_text(json.dumps(other_way))
    clusters = {"edge": {"kubeconfig": str(member.kubeconfig), "mode": own}}
    system.serve(clusters=clusters, discover={"lab": {"folder": "fleet", "mode": theirs}}, pods=EVERYWHERE)
    pod = evict("web")

    for name in ("edge", "lab.a"):
        assert outcomes(system.settled(collect(system, name, pod))) == {"web": "would-delete"}
    found = {name: (each["mode"], each["reason"]) for name, each in fleet().items()}
    assert found == {"edge": ("dry-run", "the same cluster as lab.a"), "lab.a": ("dry-run", "the same cluster as edge")}
    assert "the same cluster as" in system.cli("doctor").stdout
    assert "it is the same cluster as" in system.cli("explain", "pod/web", "-n", pod["metadata"]["namespace"]).stdout
    assert system.cli("run").status == 0 and member.admin.get(pod)


def test_watchers_share_the_fleet_and_leave_named_clusters_to_the_one_that_names_them(system, member, folder):
    names = {f"lab.c{number}" for number in range(30)}
    for name in names:
        (folder / f"{name.removeprefix('lab.')}.yaml").write_bytes(member.kubeconfig.read_bytes())
    system.policy(discover={"lab": {"folder": "fleet"}}, pods=EVERYWHERE)
    threads = [system.watcher(), system.watcher(), system.watcher("lab.c1?")]
    first, second, pinned = (each.watcher for each in threads)

    def shared_out(*watchers):
        return sorted(name for each in watchers for name in each.clusters) == sorted(names)

    wait_for(
        lambda: shared_out(first, second, pinned) and first.clusters and second.clusters and len(pinned.clusters) == 10,
        "shares",
    )
    assert sorted(pinned.clusters) == [f"lab.c1{number}" for number in range(10)]
    kept = first.reflectors
    threads[1].stop()
    wait_for(lambda: shared_out(first, pinned), "the takeover")
    assert set(kept) < set(first.reflectors)


def test_all_watches_of_a_cluster_share_one_connection(system, member):
    def connections():
        port = f":{int(member.url.rpartition(':')[2]):04X}"
        ours = {str(each.readlink()) for each in Path("/proc/self/fd").iterdir() if each.exists()}
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
        return {row[9] for row in rows if row[2].endswith(port) and f"socket:[{row[9]}]" in ours}

    system.policy(via=member, pods={}, ttl={})
    before, watcher = connections(), system.watcher().watcher
    wait_for(lambda: not watcher.readiness(), "every watch to sync")

    assert len(watcher.reflectors) > 20 and len(connections() - before) == 1
