import signal
import threading
import time

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.kube.objects import POD, SHOOT
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.garden import plant_shoot
from tests.harness import outcomes
from tests.monitoring import answers, health_url, log_lines


class Gate:
    """Holds the requests that it is given until its block ends."""

    def __init__(self, proxy, catches):
        self.held, self._open, self._catches = [], threading.Event(), catches
        proxy.intercept = self._hold

    def _hold(self, request):
        if self._catches(request):
            self.held.append(request)
            self._open.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.set()


def test_sigterm_finishes_the_step_and_the_next_worker_does_the_rest(system, plane, admin, namespace, proxy):
    plant_shoot(admin, namespace, "dev-1")
    system.policy(via=proxy, shoots={"namespaces": [namespace], "maxAge": "1ms"})
    worker = system.worker()

    with Gate(proxy, lambda request: request.method == "PATCH") as gate:
        event = system.send("shoot.retire", namespace=namespace, name="dev-1")
        wait_for(lambda: gate.held, "the confirmation to be under way")
        worker.send(signal.SIGTERM)
        url = health_url(worker)
        wait_for(lambda: answers(f"{url}/readyz", 503), "the worker to be stopping")
        time.sleep(2)
        assert worker.exit_status is None and answers(f"{url}/healthz")

    wait_for(lambda: worker.exit_status is not None, "the worker to exit")
    assert worker.exit_status == 0 and not system.ledger.processes.workers()
    assert [(each.verb, each.result) for each in system.audit()] == [("confirm", "accepted")]
    job = system.ledger.jobs.get(system.ledger.status(event).job)
    assert (job.progress.step, job.lease.started, job.progress.crashes) == ("shoot.delete", False, 0)

    system.worker()
    assert outcomes(system.settled(event)) == {"dev-1": "deleted"}
    assert plane.writes(namespace) == [("patch", "shoots", "dev-1", 200), ("delete", "shoots", "dev-1", 200)]


def test_workers_share_the_work_and_none_is_done_twice(system, plane, admin, namespace, proxy):
    names = [f"p{n}" for n in range(40)]
    in_parallel(lambda name: admin.pod(namespace, name, EVICTED), names)
    system.policy(pods={}, via=proxy)
    workers = system.workers(2, "--concurrency=2")

    with Gate(proxy, lambda request: request.method == "DELETE") as gate:
        events = [system.send("pods.collect", namespace=namespace, name=name) for name in names]
        wait_for(lambda: len(gate.held) > 2, "more deletions under way than one worker has slots")
    for event in events:
        system.settled(event)

    assert all(any(line["event"] == "audit" for line in log_lines(each)) for each in workers)
    assert sorted(plane.writes(namespace)) == sorted(("delete", "pods", name, 200) for name in names)


def test_a_cluster_that_hangs_starves_no_other(system, plane, admin, namespace, proxy):
    plant_shoot(admin, namespace, "dev-1")
    admin.pod(namespace, "web", EVICTED)
    system.policy(
        clusters={"default": {"kubeconfig": str(plane.kubeconfig)}, "slow": {"kubeconfig": str(proxy.kubeconfig)}},
        pods={"clusters": ["default", "slow"]},
        shoots={"namespaces": [namespace], "maxAge": "1ms"},
    )
    system.worker()

    with Gate(proxy, lambda request: "/pods/" in request.path) as gate:
        for n in range(60):
            system.send("pods.collect", cluster="slow", namespace=namespace, name=f"p{n}")
        wait_for(lambda: len(gate.held) >= 12, "the slow cluster to fill its share of the 16 slots")

        assert outcomes(system.do("shoot.retire")) == {"dev-1": "deleted"}
        assert outcomes(system.do("pods.collect", cluster="default", namespace=namespace)) == {"web": "deleted"}
        # No slot came free by a time-out.
        assert len(gate.held) == 12 and not system.ledger.totals.retries()


def test_a_shoot_does_not_wait_for_a_pod_storm_on_its_own_cluster(system, admin, namespace, proxy):
    plant_shoot(admin, namespace, "dev-1")
    system.policy(via=proxy, pods={}, shoots={"namespaces": [namespace], "maxAge": "1ms"})
    proxy.intercept = lambda request: time.sleep(0.5) if "/pods/" in request.path else None
    for n in range(2000):
        system.send("pods.collect", namespace=namespace, name=f"p{n}")
    system.worker()
    wait_for(lambda: not system.ledger.stream.backlog(), "the storm to be taken in", 90)

    assert outcomes(system.do("shoot.retire")) == {"dev-1": "deleted"}
    assert system.ledger.jobs.counts()[State.QUEUED] > 100


def test_requests_per_second_caps_reads_and_writes_alike(system, admin, namespace, proxy):
    rate, arrivals = 20, []
    in_parallel(lambda n: admin.pod(namespace, f"p{n}", EVICTED), range(40))
    proxy.intercept = lambda _: arrivals.append(time.monotonic())
    system.policy(clusters={"default": {"kubeconfig": str(proxy.kubeconfig), "requestsPerSecond": rate}}, pods={})
    system.worker()

    began = time.monotonic()
    for event in [system.send("pods.collect", namespace=namespace, name=f"p{n}") for n in range(10)]:
        system.settled(event)
    system.do("pods.collect", namespace=namespace)

    assert not admin.names(POD, namespace) and len(arrivals) > 50
    # A busy machine can only make a request later.
    assert all(moment - began >= n / rate for n, moment in enumerate(sorted(arrivals)))


@pytest.mark.parametrize("flags", [["--pool=prefork"], ["-P", "prefork"], ["--pool", "processes"]])
def test_the_prefork_pool_is_refused_with_what_to_do_instead(system, flags):
    system.policy(pods={})
    worker = system.start("worker", python("celery", "-A", "workers", "worker", *flags))
    wait_for(lambda: worker.exit_status is not None, "the worker to end")
    assert worker.exit_status and "start more workers" in worker.output() and "Traceback" not in worker.output()


def test_the_watcher_has_an_evicted_pod_collected(system, admin, namespace):
    system.policy(pods={})
    system.worker("--concurrency=2")
    system.watcher()
    pod = admin.pod(namespace, "web", {"phase": "Running"})
    admin.set_status(pod, EVICTED)
    wait_for(lambda: not admin.get(pod), "the pod to go")
    assert {each.sender for each in system.audit() if each.namespace == namespace} == {"watcher"}


def test_a_storm_travels_in_batches_and_our_deletions_cause_no_events(system, admin, namespace):
    system.policy(pods={}, watch={"deadline": "10m"})
    watcher = system.watcher()
    watcher.send(signal.SIGSTOP)  # It then meets them all at once, however slowly this machine evicts.
    in_parallel(lambda n: admin.pod(namespace, f"p{n}", EVICTED), range(600))
    watcher.send(signal.SIGCONT)

    def named():
        return sum(len(each.params.get("pods", ())) + (each.namespace == namespace) for each in system.events())

    wait_for(lambda: named() == 600, "an event for every pod")
    assert len(system.events()) < 150
    system.worker()
    wait_for(lambda: not admin.names(POD, namespace), "the pods to go", 90)
    time.sleep(1.5)
    assert system.ledger.store.redis.xinfo_stream("deadhead:events")["entries-added"] < 150


@pytest.fixture
def stale(namespace):
    return {"namespaces": [namespace], "maxAge": "1ms"}


def test_three_workers_and_duplicate_events_delete_exactly_the_budget(system, plane, admin, namespace, stale):
    for number in range(12):
        plant_shoot(admin, namespace, f"s{number}")
    in_parallel(lambda number: admin.pod(namespace, f"p{number}", EVICTED), range(60))
    system.policy(shoots=stale, pods={}, budget={"shoots": 5, "pods": 25})
    system.workers(3)

    events = [
        system.send(action, namespace=namespace, **fields)
        for _ in range(3)
        for action, fields in [
            *(("shoot.retire", {"name": f"s{number}"}) for number in range(12)),
            *(("pods.collect", {"name": f"p{number}"}) for number in range(0, 60, 3)),
            ("shoot.retire", {}),
            ("pods.collect", {}),
        ]
    ]
    for event in events:
        system.settled(event)

    left = list(admin.cluster.list(SHOOT, namespace))
    assert (len(left), len(admin.names(POD, namespace))) == (7, 35)
    assert {name for _, _, name, _ in plane.writes(namespace)}.isdisjoint(admin.names(SHOOT, namespace))
    assert system.cli("jobs", "-o", "json").json["breakers"].keys() == {"shoots", "pods"}

    assert "still tripped" in system.cli("resume").stderr
    wait_for(lambda: not any(system.ledger.jobs.having(State.QUEUED, State.RUNNING)), "the jobs to be held again")
    assert len(admin.names(SHOOT, namespace)) == 7
    system.cli("resume", "--budget", "shoots")
    wait_for(lambda: len(admin.names(SHOOT, namespace)) == 2, "five more shoots to go")
    wait_for(lambda: not any(system.ledger.jobs.having(State.QUEUED, State.RUNNING)), "the rest to be held")
    assert (len(admin.names(SHOOT, namespace)), len(admin.names(POD, namespace))) == (2, 35)


def test_sigterm_stops_a_rate_capped_batch_after_the_writes_under_way(system, plane, admin, namespace):
    in_parallel(lambda n: admin.pod(namespace, f"p{n}", EVICTED), range(60))
    system.policy(clusters={"default": {"requestsPerSecond": 2}}, pods={})
    worker = system.worker("--concurrency=2")
    event = system.send("pods.collect", namespace=namespace)
    wait_for(lambda: plane.writes(namespace), "the first deletion")

    worker.send(signal.SIGTERM)

    wait_for(lambda: worker.exit_status is not None, "the worker to stop")
    assert len(admin.names(POD, namespace)) > 45 and not system.ledger.status(event).settled
    system.policy(pods={})
    system.worker()
    assert list(outcomes(system.settled(event)).values()) == ["deleted"] * 60
