import threading
import time

from celery import Celery

from deadhead.base.processes import wait_for
from deadhead.ledger.queue.job import MAX_CRASHES, State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply, WebServer
from tests.harness import outcomes
from tests.holds import lift_pauses
from tests.proxy import status_reply


def test_a_message_sent_twice_gives_one_deletion_notification_and_charge(system, plane, admin, namespace, proxy):
    """The long delay is a due time, so no visibility time-out applies to it."""
    shoot, copies = plant_shoot(admin, namespace, "dev-1"), []
    outside = Celery(broker=system.env["DEADHEAD_REDIS_URL"])

    def repeat_each_message(request):
        job = next(system.ledger.jobs.having(State.RUNNING), None)
        for step in ("shoot.check", "shoot.confirm", "shoot.delete") if job else ():
            copies.append(outside.send_task(step, (job.target, job.id, job.lease.claim), queue="deadhead.steps"))
        first_delete = request.method == "DELETE" and sum(call.method == "DELETE" for call in proxy.calls) == 1
        return status_reply(429, Retry_After="4") if first_delete else None

    proxy.intercept = repeat_each_message
    with WebServer(lambda _: Reply(200)) as hook:
        system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms"}, notify={"events": False}, via=proxy)
        system.workers(2, env={"DEADHEAD_WEBHOOK_URL": hook.url})
        event = system.send("shoot.retire", namespace=namespace, name="dev-1")
        system.until(event, lambda status: status.state is State.RETRYING)
        system.settled(event)
        wait_for(lambda: hook.calls and not any(system.ledger.jobs.having(*(s for s in State if s.active))), "quiet")

    assert copies and not admin.get(shoot)
    assert [verb for verb, *_ in plane.writes(namespace)] == ["patch", "delete"]
    assert [call.json()["counts"] for call in hook.calls] == [{"deleted": 1}]
    assert system.ledger.limits.spent("shoots", 3600) == 1


def test_a_worker_that_holds_messages_survives_two_redis_restarts(system, admin, namespace, proxy, redis_server):
    pods = [admin.pod(namespace, f"p{number}", EVICTED) for number in range(4)]
    healthy = threading.Event()
    proxy.intercept = lambda _: None if healthy.is_set() else status_reply(503)
    system.policy(pods={}, via=proxy, retries={"pods.find": {"attempts": 100, "backoff": "1s"}})
    worker = system.worker()
    for pod in pods:
        system.send("pods.collect", namespace=namespace, name=pod["metadata"]["name"])
    with Celery(broker=system.env["DEADHEAD_REDIS_URL"]) as outside:
        for _ in pods:  # A message with a countdown is held unacknowledged.
            outside.send_task("deadhead.submit", [{"action": "pods.collect"}], queue="deadhead", countdown=3600)
    wait_for(lambda: system.ledger.store.redis.hlen("deadhead:unacked") >= 4, "the worker to hold messages")

    for _ in range(2):
        redis_server.kill()
        time.sleep(1.2)
        redis_server.start()
    healthy.set()

    admin.pod(namespace, "later", EVICTED)
    assert outcomes(system.do("pods.collect", namespace=namespace, name="later")) == {"later": "deleted"}
    wait_for(lambda: not any(map(admin.get, pods)), "the interrupted jobs to finish", 60)
    assert worker.exit_status is None


def test_a_job_that_kills_its_worker_is_parked(system, admin, namespace, proxy):
    poison, workers = admin.pod(namespace, "poison", EVICTED), []
    system.policy(pods={}, via=proxy)
    proxy.intercept = lambda request: workers[-1].kill() if request.path.endswith("/poison") else None
    workers.append(system.worker())
    event = system.send("pods.collect", namespace=namespace, name="poison")

    def parked():
        if workers[-1].exit_status is not None:
            workers.append(system.start("worker", workers[0].command))
        return system.ledger.status(event).settled

    wait_for(parked, "the job to be parked", 180)
    assert len(workers) == MAX_CRASHES + 1 and admin.get(poison)
    assert "its worker was lost" in system.ledger.status(event).results[0].reason


def test_a_worker_refuses_a_newer_format_and_loses_nothing(system, admin, namespace):
    pod, redis = admin.pod(namespace, "web", EVICTED), system.ledger.store.redis
    system.policy(pods={})
    worker = system.worker()
    redis.set("deadhead:format", 3)
    event = system.send("pods.collect", namespace=namespace)

    wait_for(lambda: "upgrade Deadhead" in worker.output(), "the refusal")
    command = system.cli("jobs")

    assert command.status == 1 and "format 3" in command.stderr
    assert admin.get(pod) and system.ledger.stream.holds(event)
    redis.set("deadhead:format", 2)
    assert outcomes(system.settled(event)) == {"web": "deleted"}


def test_without_redis_nothing_is_deleted(system, admin, namespace, proxy, redis_server):
    pod, killed = admin.pod(namespace, "web", EVICTED), threading.Event()

    def kill_redis_during_the_check(request):
        if not killed.is_set() and request.path.endswith("/web"):
            redis_server.kill()
            killed.set()

    system.policy(pods={}, via=proxy)
    worker = system.worker()
    system.ledger.pauses.add(None, "test", "paused")
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"web": "held"}
    proxy.intercept = kill_redis_during_the_check
    lift_pauses(system.ledger)
    system.ledger.controls.wake([State.HELD])

    assert killed.wait(30)
    wait_for(lambda: worker.output().count("cannot use Redis") >= 2, "the worker to give up")
    worker.kill()
    assert admin.get(pod) and all(call.method == "GET" for call in proxy.calls)
