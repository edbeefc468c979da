import socket
import sys
import time

import pytest
from celery import Celery

from deadhead.base.processes import free_port, python, wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from producers.watcher import STATUS_INTERVAL
from tests.monitoring import answers, get, health_url, log_lines, samples
from tests.proxy import status_reply

# A worker that is impatient, and whose event loop hangs on request.
IMPATIENT = """
import time, deadhead.monitoring.health
from celery.worker.control import control_command
deadhead.monitoring.health.STALLED_AFTER = 4
control_command(name="hang")(lambda state: time.sleep(600))
import workers.__main__
"""


@pytest.fixture
def impatient_worker(system):
    system.policy(pods={})
    worker = system.start("worker", [sys.executable, "-c", IMPATIENT, "worker", "--without-mingle"])
    worker.wait_until(lambda: "worker ready" in worker.output())
    return worker


@pytest.fixture
def control(redis_server):
    with Celery(broker=redis_server.url, set_as_current=False) as app:
        yield app.control


def test_every_process_serves_the_fleets_metrics_on_a_port_of_its_own(system, admin, namespace, proxy):
    for name in ("a", "b"):
        plant_shoot(admin, namespace, name)
    admin.pod(namespace, "cursed", EVICTED)
    proxy.intercept = lambda r: status_reply(500) if r.method == "DELETE" and "cursed" in r.path else None
    system.policy(
        via=proxy,
        pods={},
        shoots={"namespaces": [namespace], "maxAge": "1ms"},
        budget={"shoots": 1, "pods": 5},
        retries={"pods.delete": {"attempts": 3, "backoff": "50ms"}},
    )
    workers = system.workers(2)
    system.do("shoot.retire")
    failed = system.do("pods.collect", namespace=namespace, name="cursed")
    system.do("no.such.action")

    urls = {health_url(each) for each in workers}
    assert len(urls) == 2 and all(url.startswith("http://127.0.0.1:") for url in urls)
    expected = {
        "redis_up": 1,
        "outcomes_total shoot.retire deleted": 1,
        "outcomes_total pods.collect failed": 1,
        "outcomes_total pods.collect deleted": 0,
        "retries_total pods.collect": 2,
        "jobs parked": 1,
        "jobs stuck": 0,
        "dead_letters": 1,
        "budget_left shoots": 0,
        "budget_left pods": 4,
        "breaker_tripped shoots": 1,
        "breaker_tripped pods": 0,
        "last_sync_timestamp_seconds default": 0,
        "workers": 2,
        "worker_policies": 1,
    }
    for url in urls:
        found = samples(get(f"{url}/metrics").text)
        assert {name: found[name] for name in expected} == expected
        assert [get(url + path).status_code for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]

    def failures():
        lines = (line for each in workers for line in log_lines(each))
        return [(line["job"], line["step"]) for line in lines if line["event"] == "step failed"]

    wait_for(lambda: failures() == [(failed.job, "pods.delete")] * 3, "a line for each attempt")


def test_the_watcher_shows_the_backlog_and_the_cluster_that_never_synced(system, plane, proxy):
    proxy.intercept = lambda _: status_reply(503)
    clusters = {"good": {"kubeconfig": str(plane.kubeconfig)}, "down": {"kubeconfig": str(proxy.kubeconfig)}}
    system.policy(clusters=clusters, pods={"clusters": ["good", "down"]})
    system.ledger.watchers.note({("good", "dropped.example.com"): time.time()}, lambda _: False)
    began = time.time()
    url = health_url(system.watcher())

    def reported():
        syncs = system.ledger.watchers.syncs()
        return (
            ("good", "dropped.example.com") not in syncs and syncs.get(("good", "pods")) and ("down", "pods") in syncs
        )

    wait_for(reported, "the state of the watches")
    found = samples(get(f"{url}/metrics").text)
    assert found["last_sync_timestamp_seconds good"] > began and found["last_sync_timestamp_seconds down"] == 0
    assert found["backlog"] >= 1 and 0 < found["backlog_age_seconds"] < time.time() - began
    assert answers(f"{url}/healthz") and answers(f"{url}/readyz", 503)
    wait_for(lambda: "down/pods: cluster down answered 503" in get(f"{url}/readyz").text, "the reason")

    proxy.intercept = lambda _: None
    wait_for(lambda: answers(f"{url}/readyz"), "the cluster to sync")


def test_a_worker_that_has_stopped_consuming_fails_its_check_until_it_consumes_again(
    system, namespace, impatient_worker, control
):
    url = f"{health_url(impatient_worker)}/healthz"
    assert control.cancel_consumer("deadhead.steps", reply=True, limit=1, timeout=30)
    # The read that was under way may still take one message.
    events = [system.send("pods.collect", namespace=namespace, name=f"p{n}") for n in range(3)]

    wait_for(lambda: "left waiting tasks on the queue" in get(url).text, "the check to fail")
    assert answers(url, 503)

    control.add_consumer("deadhead.steps")
    system.settled(events[-1])
    wait_for(lambda: answers(url), "the check to pass")


def test_a_lost_redis_is_no_reason_to_restart_and_a_hung_event_loop_is(system, redis_server, impatient_worker, control):
    url = health_url(impatient_worker)
    redis_server.kill()
    time.sleep(6)
    assert answers(f"{url}/healthz") and "cannot use Redis" in get(f"{url}/readyz").text
    assert samples(get(f"{url}/metrics").text) == {"redis_up": 0}

    redis_server.start()
    wait_for(lambda: control.ping(timeout=0.5), "the worker to reconnect", 60)
    time.sleep(5)
    wait_for(lambda: answers(f"{url}/healthz"), "the check to pass")

    control.broadcast("hang")
    wait_for(lambda: "event loop has not turned" in get(f"{url}/healthz").text, "the check to fail")


def test_workers_whose_policies_differ_say_so(system):
    port = free_port()
    system.policy(pods={})
    old = system.worker(env={"DEADHEAD_HEALTH_PORT": str(port)})
    system.policy("dry-run", pods={})
    new = system.worker()

    for worker in (old, new):
        worker.wait_until(lambda worker=worker: "workers' policies differ" in worker.output())
    assert samples(get(f"http://127.0.0.1:{port}/metrics").text)["worker_policies"] == 2


@pytest.mark.parametrize(("port", "complaint"), [("taken", "Address already in use"), ("80800", "not a port")])
def test_a_health_port_that_cannot_be_had_is_a_clear_error(system, port, complaint):
    system.policy(pods={})
    with socket.create_server(("127.0.0.1", 0)) as other_owner:
        port = port.replace("taken", str(other_owner.getsockname()[1]))
        worker = system.start("worker", python("workers", "worker"), {"DEADHEAD_HEALTH_PORT": port})
        assert wait_for(lambda: worker.exit_status, "the worker to exit", 60) == 2
    assert complaint in worker.output() and "Traceback" not in worker.output()


def test_a_forbidden_kind_that_might_expire_does_not_make_its_cluster_silent(system, proxy):
    proxy.intercept = lambda request: status_reply(403) if request.path.endswith("/secrets") else None
    system.policy(via=proxy, ttl={"includeResources": ["configmaps", "secrets"]})
    watcher = system.watcher()
    watcher.wait_until(lambda: "answered 403" in watcher.output())

    def settled():
        syncs = system.ledger.watchers.syncs()
        return ("default", "customresourcedefinitions.apiextensions.k8s.io") in syncs and all(syncs.values())

    time.sleep(STATUS_INTERVAL + 1)
    wait_for(settled, "every source that is expected to have synced")
