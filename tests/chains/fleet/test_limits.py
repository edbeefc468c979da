"""Modes, budgets, rates and slots, each for one cluster of several."""

import threading
import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.objects import POD
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import Origin, State
from deadhead.ledger.stream import arrival_number
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import CLOSE_CONNECTION
from deadhead.schema.events import Event
from producers.cli.fleet import load_snapshot
from tests.harness import outcomes
from tests.samples import SAMPLES, Deleting
from workers.chains import CHAINS
from workers.engine import clusters as tracker
from workers.engine.chain import Chains
from workers.engine.intake import Intake
from workers.engine.proofs import ANSWER_GOOD_FOR
from workers.engine.runtime import Runtime

DELETING = [name for name, sample in SAMPLES.items() if issubclass(sample, Deleting)]


@pytest.fixture
def two_clusters(plane, member):
    """The policy's `clusters` for both API servers."""
    return {"default": {"kubeconfig": str(plane.kubeconfig)}, "edge": {"kubeconfig": str(member.kubeconfig)}}


@pytest.mark.parametrize("action", DELETING)
@pytest.mark.parametrize("where", ["section", "cluster", "top"])
def test_any_dry_run_wins_and_no_enforce_lifts_it(system, plane, admin, namespace, action, where):
    sample = SAMPLES[action](system, admin, namespace)
    planted = sample.plant()
    modes = {"section": "enforce", "cluster": "enforce", "top": "enforce"} | {where: "dry-run"}
    sections = {name: section | {"mode": modes["section"]} for name, section in sample.sections().items()}
    system.serve(modes["top"], clusters={"default": {"mode": modes["cluster"]}}, **sections)

    status = system.settled(sample.send())

    assert "would-delete" in outcomes(status).values()
    assert all(admin.get(obj) for obj in planted)
    assert not plane.writes(namespace)


def test_patterns_select_shoots_and_expiring_objects(system, admin, namespace):
    # Only the first of these namespaces matches both sections' patterns.
    namespaces = [admin.namespace(f"{namespace}-{suffix}") for suffix in ("dev-1", "dev-kept", "prod")]
    shoots = [plant_shoot(admin, name, "a") for name in namespaces]
    expired_pods = [admin.pod(name, "a", annotations={"janitor/expires": "2020-01-01"}) for name in namespaces]
    ttl = {"includeNamespaces": f"{namespace}-dev-*", "excludeNamespaces": ["*-kept"], "includeResources": ["pods"]}
    system.serve(shoots={"namespaces": [f"{namespace}-dev-?"], "maxAge": "1ms"}, ttl=ttl)

    planned = system.cli("plan", "-o", "json").json["results"]
    done = system.cli("run", "-o", "json").json["results"]

    assert [result["namespace"] for result in planned if result["kind"] == "Shoot"] == [f"{namespace}-dev-1"]
    assert [result["outcome"] for result in done].count("deleted") == 2
    assert [bool(admin.get(shoot)) for shoot in shoots] == [False, True, True]
    assert [bool(admin.get(pod)) for pod in expired_pods] == [False, True, True]


def test_a_clusters_own_breaker_holds_that_cluster_alone(system, admin, member, namespace, two_clusters, evict):
    system.serve(clusters=two_clusters, pods={"clusters": ["*"]}, budget={"pods": 5, "perCluster": {"pods": 2}})
    for name in "abc":
        evict(name)
    assert "its cluster's pods budget lets 2 of these 3 go" in system.cli("plan", "--cluster", "edge").stdout

    # The third pod trips the breaker of its cluster.
    on_edge = system.do("pods.collect", cluster="edge", namespace=namespace)
    assert sorted(outcomes(on_edge).values()) == ["deleted", "deleted", "held"]
    assert "`deadhead resume --budget pods --cluster edge`" in str(on_edge.results)

    # The other cluster goes on.
    admin.pod(namespace, "ours", EVICTED)
    assert outcomes(system.do("pods.collect", cluster="default", namespace=namespace)) == {"ours": "deleted"}
    assert list(system.ledger.limits.breakers()) == ["pods/edge"]
    assert system.ledger.limits.spent("pods", HOUR) == 3

    # Only the cluster whose breaker has tripped can be resumed.
    assert system.cli("resume", "--budget", "pods", "--cluster", "default").status == 2
    assert system.cli("resume", "--budget", "pods", "--cluster", "edge").status == 0
    wait_for(lambda: not member.admin.names(POD, namespace), "the held pod to go")
    assert system.ledger.limits.spent("pods", HOUR) == 4


def test_the_request_rate_holds_across_processes(system, proxy):
    system.policy(clusters={"default": {"kubeconfig": str(proxy.kubeconfig), "requestsPerSecond": 10}})
    # Each snapshot has a client of its own, as a separate process would.
    clients = [load_snapshot().cluster("default") for _ in range(4)]
    began = time.monotonic()

    for _ in range(3):
        for client in clients:
            client.read("/version")

    # Twelve requests have eleven gaps of a tenth of a second. A slow machine can only make that longer.
    assert time.monotonic() - began >= 1.1


def test_clusters_that_hang_are_set_aside_and_brought_back(system, namespace, proxy):
    mended = threading.Event()
    proxy.intercept = lambda _: None if mended.wait(60) else CLOSE_CONNECTION
    hanging = {f"hung-{number}": {"kubeconfig": str(proxy.kubeconfig)} for number in range(3)}
    system.serve(clusters=hanging | {"default": {}}, pods={"clusters": ["*"]})
    events = [system.send("pods.collect", cluster=name, namespace=namespace, name="a") for name in hanging]
    wait_for(lambda: sorted(system.ledger.clusters.failing()) == list(hanging), "them to be set aside")

    mended.set()

    for event in events:
        assert outcomes(system.settled(event)) == {"a": "gone"}
    wait_for(lambda: not system.ledger.clusters.failing(), "them to be brought back")


def test_clusters_that_begin_to_hang_get_few_slots_before_any_is_known_to_fail(system, admin, namespace, proxy):
    hanging = {f"hung-{number}": {"kubeconfig": str(proxy.kubeconfig)} for number in range(20)}
    worker = system.serve(clusters=hanging | {"default": {}}, pods={"clusters": ["*"]})
    clients = worker.fleet.current.clusters.values()
    assert not any(client.probe().problem for client in clients)
    mended = threading.Event()
    proxy.intercept = lambda _: None if mended.wait(60) else CLOSE_CONNECTION
    wait_for(lambda: not any(client.has_answered_within(ANSWER_GOOD_FOR) for client in clients), "a quiet moment")
    events = [system.send("pods.collect", cluster=name, namespace=namespace, name="a") for name in hanging]
    admin.pod(namespace, "web", EVICTED)

    assert outcomes(system.do("pods.collect", cluster="default", namespace=namespace, name="web")) == {"web": "deleted"}

    assert len(system.ledger.scheduler.running()) == 2, "an eighth of the sixteen slots"
    mended.set()
    for event in events:
        assert outcomes(system.settled(event)) == {"a": "gone"}


def test_a_login_that_hangs_on_a_cluster_in_dry_run_is_not_waited_out(system, plane, admin, namespace, monkeypatch):
    monkeypatch.setattr(tracker, "PROBE_TIMEOUT", 1)
    gate = system.folder / "hanging"
    gate.touch()
    script = f"while [ -e {gate} ]; do sleep 0.2; done"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    slow = {"kubeconfig": str(plane.kubeconfig_for("deadhead", credentials={"exec": plugin})), "mode": "dry-run"}
    system.serve(clusters={"default": {}, "slow": slow}, pods={})
    admin.pod(namespace, "web", EVICTED)

    done = system.do("pods.collect", namespace=namespace, name="web")

    # The other name has not answered, and is known for the same cluster by its address.
    assert outcomes(done) == {"web": "would-delete"}
    assert not system.ledger.clusters.failing(), "the plugin is still running"
    gate.unlink()


def test_failing_clusters_together_hold_an_eighth_of_the_slots(ledger):
    def queue_five_jobs(cluster):
        for name in "abcde":
            event = Event(action="pods.collect", cluster=cluster, namespace="a", name=name)
            ledger.jobs.accept(event, Origin(sender="a"))

    ledger.processes.report_in(Heartbeat(name="w", slots=16, policy="", mode=""))
    for number in range(40):
        ledger.clusters.set_aside(f"hung-{number}")
        queue_five_jobs(f"hung-{number}")
    queue_five_jobs("healthy")

    leased_clusters = []
    for _ in range(2):
        leased_clusters += [job.cluster for job in ledger.scheduler.take("", several_clusters=True).jobs]

    # All five jobs of the healthy cluster run, and the forty others share two of the sixteen slots.
    assert leased_clusters.count("healthy") == 5
    assert len(leased_clusters) == 5 + 2


def test_a_storm_delays_no_other_action_or_cluster_and_requests_keep_their_order(system, two_clusters):
    storm_size = 12_000
    system.policy(clusters=two_clusters, pods={"clusters": ["*"]}, environments={})
    ledger = system.ledger
    pipeline = ledger.store.redis.pipeline()
    for number in range(storm_size):
        event = Event(action="pods.collect", cluster="default", namespace="a", name=f"p{number}")
        pipeline.xadd("deadhead:events", {"json": event.to_json()})
    pipeline.execute()
    other_cluster = system.send("pods.collect", cluster="edge", namespace="a", name="b")
    # `manifests` holds a SHA-256 digest.
    first_request = system.send("environment.prune", name="e", params={"manifests": "a" * 64})
    second_request = system.send("environment.prune", name="e", params={"manifests": "b" * 64})
    assert ledger.stream.has_request_before(arrival_number(second_request))
    assert not ledger.stream.has_request_before(arrival_number(first_request))

    intake = Intake(Runtime(follow_policy(), ledger, Chains(CHAINS)), "w")
    intake.reclaim()
    intake.take_in(0)

    # One round takes a hundred events of the storm, and the three that wait behind it.
    assert ledger.stream.backlog() == storm_size - 100
    assert not any(ledger.stream.holds(event_id) for event_id in (other_cluster, first_request, second_request))
    assert ledger.jobs.counts()[State.QUEUED] == 100 + 3
    assert not ledger.stream.has_request_before(arrival_number(second_request))


def test_events_that_were_taken_out_of_turn_no_longer_count_for_their_cluster(ledger):
    def send(cluster):
        return ledger.stream.append(Event(action="pods.collect", cluster=cluster), "test")

    def waiting_for(wanted):
        return ledger.event_backlogs.count(lambda _action, cluster: cluster == wanted)

    oldest = send("storm")
    calm_ids = [send("calm") for _ in range(5)]
    send("storm")
    assert (waiting_for("storm"), waiting_for("calm")) == (2, 5)

    ledger.store.redis.xdel("deadhead:events", *calm_ids[:3])
    send("calm")
    assert (waiting_for("storm"), waiting_for("calm")) == (2, 3)

    ledger.store.redis.xdel("deadhead:events", oldest)
    assert (waiting_for("storm"), waiting_for("calm")) == (1, 3)
