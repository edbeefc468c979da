"""Specifies how worker processes share out much work: fairly, within rate limits and budgets, and once only."""

import time

from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD, SHOOT
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.garden import plant_shoot
from tests.e2e.request_gate import RequestGate
from tests.harness import outcomes
from tests.monitoring import log_lines

SLOTS_FOR_ONE_CLUSTER = 12
"""How many of a worker's 16 slots one cluster's jobs may take, where there are several clusters."""


def all_shoots_are_stale(namespace):
    """Return a `shoots` section under which every shoot in the namespace is due."""
    return {"namespaces": [namespace], "maxAge": "1ms"}


def plant_evicted_pods(admin, namespace, count):
    """Create pods named p0, p1 and so on, and return their names."""
    names = [f"p{number}" for number in range(count)]
    in_parallel(lambda name: admin.pod(namespace, name, EVICTED), names)
    return names


def test_workers_share_the_work_and_none_is_done_twice(system, plane, admin, namespace, proxy):
    names = plant_evicted_pods(admin, namespace, 40)
    system.policy(pods={}, via=proxy)
    workers = system.workers(2, "--concurrency=2")

    with RequestGate(proxy, lambda request: request.method == "DELETE") as gate:
        events = [system.send("pods.collect", namespace=namespace, name=name) for name in names]
        wait_for(lambda: len(gate.held) > 2, "more deletions under way than one worker has slots")
    for event in events:
        system.settled(event)

    for worker in workers:
        assert any(line["event"] == "audit" for line in log_lines(worker)), "each worker has deleted something"
    assert sorted(plane.writes(namespace)) == sorted(("delete", "pods", name, 200) for name in names)


def test_a_cluster_that_hangs_starves_no_other(system, plane, admin, namespace, proxy):
    plant_shoot(admin, namespace, "dev-1")
    admin.pod(namespace, "web", EVICTED)
    system.policy(
        clusters={"default": {"kubeconfig": str(plane.kubeconfig)}, "slow": {"kubeconfig": str(proxy.kubeconfig)}},
        pods={"clusters": ["default", "slow"]},
        shoots=all_shoots_are_stale(namespace),
    )
    system.worker()

    with RequestGate(proxy, lambda request: "/pods/" in request.path) as gate:
        for number in range(60):
            system.send("pods.collect", cluster="slow", namespace=namespace, name=f"p{number}")
        wait_for(lambda: len(gate.held) >= SLOTS_FOR_ONE_CLUSTER, "the slow cluster to fill its share of the slots")

        assert outcomes(system.do("shoot.retire")) == {"dev-1": "deleted"}
        assert outcomes(system.do("pods.collect", cluster="default", namespace=namespace)) == {"web": "deleted"}

        # That work did not have to wait for a slot to come free by a time-out.
        assert len(gate.held) == SLOTS_FOR_ONE_CLUSTER
        assert not system.ledger.totals.retries()


def test_a_shoot_does_not_wait_for_a_pod_storm_on_its_own_cluster(system, admin, namespace, proxy):
    plant_shoot(admin, namespace, "dev-1")
    system.policy(via=proxy, pods={}, shoots=all_shoots_are_stale(namespace))

    def slow_down_pods(request):
        if "/pods/" in request.path:
            time.sleep(0.5)  # This is the fault. It makes the storm last for over a minute.

    proxy.intercept = slow_down_pods
    for number in range(2000):
        system.send("pods.collect", namespace=namespace, name=f"p{number}")
    system.worker()
    wait_for(lambda: not system.ledger.stream.backlog(), "the storm to be taken in", 90)

    status = system.do("shoot.retire")

    assert outcomes(status) == {"dev-1": "deleted"}
    assert system.ledger.jobs.counts()[State.QUEUED] > 100, "the storm is not over yet"


def test_requests_per_second_caps_reads_and_writes_alike(system, admin, namespace, proxy):
    rate = 20
    names = plant_evicted_pods(admin, namespace, 40)
    arrival_times = []
    proxy.intercept = lambda _: arrival_times.append(time.monotonic())
    system.policy(clusters={"default": {"kubeconfig": str(proxy.kubeconfig), "requestsPerSecond": rate}}, pods={})
    system.worker()

    # Ten pods get jobs of their own, which run at once. A batch takes the rest.
    began = time.monotonic()
    events = [system.send("pods.collect", namespace=namespace, name=name) for name in names[:10]]
    for event in events:
        system.settled(event)
    system.do("pods.collect", namespace=namespace)

    assert not admin.names(POD, namespace)
    assert len(arrival_times) > 50
    # No request comes before its turn. A busy machine can only make a request later.
    for earlier_requests, arrived in enumerate(sorted(arrival_times)):
        assert arrived - began >= earlier_requests / rate


def test_three_workers_and_duplicate_events_delete_exactly_the_budget(system, plane, admin, namespace):
    shoot_names = [f"s{number}" for number in range(12)]
    for name in shoot_names:
        plant_shoot(admin, namespace, name)
    pod_names = plant_evicted_pods(admin, namespace, 60)
    system.policy(shoots=all_shoots_are_stale(namespace), pods={}, budget={"shoots": 5, "pods": 25})
    system.workers(3)

    def count_left(resource):
        return len(admin.names(resource, namespace))

    def no_job_is_running():
        return not any(system.ledger.jobs.in_states(State.QUEUED, State.RUNNING))

    # Jobs for single objects race with sweeps, and every event is sent three times.
    events = []
    for _ in range(3):
        events += [system.send("shoot.retire", namespace=namespace, name=name) for name in shoot_names]
        events += [system.send("pods.collect", namespace=namespace, name=name) for name in pod_names[::3]]
        events += [system.send(action, namespace=namespace) for action in ("shoot.retire", "pods.collect")]
    for event in events:
        system.settled(event)

    assert count_left(SHOOT) == 12 - 5
    assert count_left(POD) == 60 - 25
    written_names = {name for _verb, _resource, name, _code in plane.writes(namespace)}
    assert written_names.isdisjoint(admin.names(SHOOT, namespace)), "a shoot that stays has not even been confirmed"
    assert system.cli("jobs", "-o", "json").json["breakers"].keys() == {"shoots", "pods"}

    # A plain resume resets no breaker.
    assert "still tripped" in system.cli("resume").stderr
    wait_for(no_job_is_running, "the jobs to be held again")
    assert count_left(SHOOT) == 12 - 5

    # Resuming one budget grants that budget once more.
    system.cli("resume", "--budget", "shoots")
    wait_for(lambda: count_left(SHOOT) == 12 - 10, "five more shoots to go")
    wait_for(no_job_is_running, "the rest to be held")
    assert count_left(SHOOT) == 12 - 10
    assert count_left(POD) == 60 - 25
