import signal
import threading
import time

from deadhead.kube.objects import POD
from deadhead.ledger.job import State
from deadhead.processes import wait_for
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
    assert worker.exit_status == 0 and not system.ledger.roster.workers()
    assert [(each.verb, each.result) for each in system.audit()] == [("confirm", "accepted")]
    job = system.ledger.jobs.get(system.ledger.status(event).job)
    assert (job.step, job.started, job.crashes) == ("shoot.delete", False, 0)

    system.worker()
    assert outcomes(system.settled(event)) == {"dev-1": "deleted"}
    assert plane.writes(namespace) == [("patch", "shoots", "dev-1", 200), ("delete", "shoots", "dev-1", 200)]


def test_workers_share_the_work_and_none_is_done_twice(system, plane, admin, namespace):
    names = [f"p{n}" for n in range(40)]
    in_parallel(lambda name: admin.pod(namespace, name, EVICTED), names)
    system.policy(pods={})
    workers = system.workers(2, "--concurrency=2")

    for event in [system.send("pods.collect", namespace=namespace, name=name) for name in names]:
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

    with Gate(proxy, lambda _: True) as gate:
        for n in range(60):
            system.send("pods.collect", cluster="slow", namespace=namespace, name=f"p{n}")
        wait_for(lambda: len(gate.held) >= 12, "the slow cluster to fill its share of the 16 slots")

        assert outcomes(system.do("shoot.retire")) == {"dev-1": "deleted"}
        assert outcomes(system.do("pods.collect", cluster="default", namespace=namespace)) == {"web": "deleted"}
        # No slot came free by a time-out.
        assert len(gate.held) == 12 and not system.ledger.roster.retries()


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
