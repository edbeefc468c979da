"""Modes, budgets, rates and slots, each for one cluster of several."""

import threading
import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.objects import POD
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import Origin, State
from deadhead.ledger.stream import arrival_number
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import CUT
from deadhead.schema.events import Event
from producers.cli.fleet import load_snapshot
from tests.harness import outcomes
from tests.samples import SAMPLES, Deleting
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.execute import Runtime
from workers.engine.intake import Intake

DELETING = [name for name, sample in SAMPLES.items() if issubclass(sample, Deleting)]


@pytest.fixture
def two(plane, member):
    return {"default": {"kubeconfig": str(plane.kubeconfig)}, "edge": {"kubeconfig": str(member.kubeconfig)}}


@pytest.mark.parametrize("action", DELETING)
@pytest.mark.parametrize("where", ["section", "cluster", "top"])
def test_any_dry_run_wins_and_no_enforce_lifts_it(system, plane, admin, namespace, action, where):
    sample = SAMPLES[action](system, admin, namespace)
    planted, mode = sample.plant(), dict.fromkeys(("section", "cluster", "top"), "enforce") | {where: "dry-run"}
    sections = {name: each | {"mode": mode["section"]} for name, each in sample.sections().items()}
    system.serve(mode["top"], clusters={"default": {"mode": mode["cluster"]}}, **sections)

    status = system.settled(sample.send())

    assert "would-delete" in outcomes(status).values()
    assert all(map(admin.get, planted)) and not plane.writes(namespace)


def test_patterns_select_shoots_and_expiring_objects(system, admin, namespace):
    places = [admin.namespace(f"{namespace}-{each}") for each in ("dev-1", "dev-kept", "prod")]
    shoots = [plant_shoot(admin, place, "a") for place in places]
    marked = [admin.pod(place, "a", annotations={"janitor/expires": "2020-01-01"}) for place in places]
    ttl = {"includeNamespaces": f"{namespace}-dev-*", "excludeNamespaces": ["*-kept"], "includeResources": ["pods"]}
    system.serve(shoots={"namespaces": [f"{namespace}-dev-?"], "maxAge": "1ms"}, ttl=ttl)

    planned, done = (system.cli(each, "-o", "json").json["results"] for each in ("plan", "run"))

    assert [each["namespace"] for each in planned if each["kind"] == "Shoot"] == places[:1]
    assert [each["outcome"] for each in done].count("deleted") == 2
    assert [bool(admin.get(each)) for each in shoots + marked] == [False, True, True] * 2


def test_a_clusters_own_breaker_holds_that_cluster_alone(system, admin, member, namespace, two, evict):
    system.serve(clusters=two, pods={"clusters": ["*"]}, budget={"pods": 5, "perCluster": {"pods": 2}})
    for name in "abc":
        evict(name)
    assert "its cluster's pods budget lets 2 of these 3 go" in system.cli("plan", "--cluster", "edge").stdout

    edge = system.do("pods.collect", cluster="edge", namespace=namespace)
    admin.pod(namespace, "ours", EVICTED)

    assert sorted(outcomes(edge).values()) == ["deleted", "deleted", "held"]
    assert "`deadhead resume --budget pods --cluster edge`" in str(edge.results)
    assert outcomes(system.do("pods.collect", cluster="default", namespace=namespace)) == {"ours": "deleted"}
    assert list(system.ledger.limits.breakers()) == ["pods/edge"] and system.ledger.limits.spent("pods", 3600) == 3
    assert system.cli("resume", "--budget", "pods", "--cluster", "default").status == 2
    assert system.cli("resume", "--budget", "pods", "--cluster", "edge").status == 0
    wait_for(lambda: not member.admin.names(POD, namespace), "the held pod to go")
    assert system.ledger.limits.spent("pods", 3600) == 4


def test_the_request_rate_holds_across_processes(system, proxy):
    system.policy(clusters={"default": {"kubeconfig": str(proxy.kubeconfig), "requestsPerSecond": 10}})
    clusters, began = [load_snapshot().cluster("default") for _ in range(4)], time.monotonic()

    for cluster in clusters * 3:
        cluster.read("/version")

    assert time.monotonic() - began >= 1.1


def test_clusters_that_hang_are_set_aside_and_brought_back(system, admin, namespace, plane, proxy):
    mended = threading.Event()
    proxy.intercept = lambda _: None if mended.wait(60) else CUT
    clusters = {f"hung-{number}": {"kubeconfig": str(proxy.kubeconfig)} for number in range(3)}
    system.serve(clusters=clusters | {"default": {}}, pods={"clusters": ["*"]})
    events = [system.send("pods.collect", cluster=name, namespace=namespace, name="a") for name in clusters]

    wait_for(lambda: sorted(system.ledger.clusters.failing()) == list(clusters), "them to be set aside")
    mended.set()

    assert all(outcomes(system.settled(each)) == {"a": "gone"} for each in events)
    wait_for(lambda: not system.ledger.clusters.failing(), "them to be brought back")


def test_failing_clusters_together_hold_an_eighth_of_the_slots(ledger):
    ledger.processes.report_in(Heartbeat(name="w", slots=16, policy="", mode=""))
    for cluster in [*(f"hung-{number}" for number in range(40)), "healthy"]:
        if cluster != "healthy":
            ledger.clusters.set_aside(cluster)
        for name in "abcde":
            ledger.jobs.accept(
                Event(action="pods.collect", cluster=cluster, namespace="a", name=name), Origin(sender="a")
            )

    leased = [job.cluster for _ in range(2) for job in ledger.scheduler.take("", several_clusters=True).jobs]

    assert (leased.count("healthy"), len(leased)) == (5, 7)


def test_a_storm_delays_no_other_action_or_cluster_and_requests_keep_their_order(system, two):
    system.policy(clusters=two, pods={"clusters": ["*"]}, environments={})
    ledger, pipe = system.ledger, system.ledger.store.redis.pipeline()
    for number in range(12_000):
        event = Event(action="pods.collect", cluster="default", namespace="a", name=f"p{number}")
        pipe.xadd("deadhead:events", {"json": event.to_json()})
    pipe.execute()
    other = system.send("pods.collect", cluster="edge", namespace="a", name="b")
    first, second = (system.send("environment.prune", name="e", params={"manifests": each * 64}) for each in "ab")
    assert ledger.stream.has_request_before(arrival_number(second))
    assert not ledger.stream.has_request_before(arrival_number(first))

    intake = Intake(Runtime(follow_policy(), ledger, Chains(CHAINS)), "w")
    intake.reclaim()
    intake.take_in(0)

    assert ledger.stream.backlog() == 12_000 - 100 and not any(map(ledger.stream.holds, (other, first, second)))
    assert ledger.jobs.counts()[State.QUEUED] == 103 and not ledger.stream.has_request_before(arrival_number(second))
