"""Specifies that worker processes lose and repeat nothing when messages repeat, Redis fails or a job kills them."""

import threading
import time

from celery import Celery

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.ledger.queue.job import MAX_CRASHES, State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply, WebServer
from tests.harness import outcomes
from tests.holds import lift_pauses
from tests.proxy import status_reply

ACTIVE_STATES = [state for state in State if state.active]


def test_a_message_sent_twice_gives_one_deletion_notification_and_charge(system, plane, admin, namespace, proxy):
    shoot = plant_shoot(admin, namespace, "dev-1")
    other_app = Celery(broker=system.env["DEADHEAD_REDIS_URL"])
    copies = []

    def repeat_the_running_jobs_messages():
        job = next(system.ledger.jobs.in_states(State.RUNNING), None)
        if job:
            for step in ("shoot.check", "shoot.confirm", "shoot.delete"):
                copies.append(other_app.send_task(step, (job.target, job.id, job.lease.claim), queue="deadhead.steps"))

    def intercept(request):
        repeat_the_running_jobs_messages()
        is_first_delete = request.method == "DELETE" and sum(call.method == "DELETE" for call in proxy.calls) == 1
        # A delay of over 3 s is a due time in the work queue, so the broker's visibility time-out cannot repeat it.
        return status_reply(429, Retry_After="4") if is_first_delete else None

    proxy.intercept = intercept
    with WebServer(lambda _: Reply(200)) as webhook:
        system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms"}, notify={"events": False}, via=proxy)
        system.workers(2, env={"DEADHEAD_WEBHOOK_URL": webhook.url})

        event = system.send("shoot.retire", namespace=namespace, name="dev-1")
        system.until(event, lambda status: status.state is State.RETRYING)
        system.settled(event)
        wait_for(lambda: webhook.calls, "the message")
        wait_for(lambda: not any(system.ledger.jobs.in_states(*ACTIVE_STATES)), "every job to end")

    assert copies
    assert not admin.get(shoot)
    assert [verb for verb, *_ in plane.writes(namespace)] == ["patch", "delete"]
    assert [call.json()["counts"] for call in webhook.calls] == [{"deleted": 1}]
    assert system.ledger.limits.spent("shoots", HOUR) == 1


def test_a_worker_that_holds_messages_survives_two_redis_restarts(system, admin, namespace, proxy, redis_server):
    # The worker has four jobs that keep retrying, and four messages that it has not acknowledged.
    pods = [admin.pod(namespace, f"p{number}", EVICTED) for number in range(4)]
    cluster_is_back = threading.Event()
    proxy.intercept = lambda _: None if cluster_is_back.is_set() else status_reply(503)
    system.policy(pods={}, via=proxy, retries={"pods.find": {"attempts": 100, "backoff": "1s"}})
    worker = system.worker()
    for pod in pods:
        system.send("pods.collect", namespace=namespace, name=pod["metadata"]["name"])
    with Celery(broker=system.env["DEADHEAD_REDIS_URL"]) as other_app:
        for _ in range(4):  # A worker holds a message with a countdown unacknowledged.
            other_app.send_task("deadhead.submit", [{"action": "pods.collect"}], queue="deadhead", countdown=HOUR)
    wait_for(lambda: system.ledger.store.redis.hlen("deadhead:unacked") >= 4, "the worker to hold messages")

    for _ in range(2):
        redis_server.kill()
        time.sleep(1.2)  # This is the fault: an outage that is long enough for the worker to notice.
        redis_server.start()
    cluster_is_back.set()

    admin.pod(namespace, "later", EVICTED)
    assert outcomes(system.do("pods.collect", namespace=namespace, name="later")) == {"later": "deleted"}
    wait_for(lambda: not any(admin.get(pod) for pod in pods), "the interrupted jobs to finish", 60)
    assert worker.exit_status is None


def test_a_job_that_kills_its_worker_is_parked(system, admin, namespace, proxy):
    poison = admin.pod(namespace, "poison", EVICTED)
    workers = []

    def kill_the_worker_that_reads_the_pod(request):
        if request.path.endswith("/poison"):
            workers[-1].kill()

    def restart_the_worker_and_tell_if_settled():
        if workers[-1].exit_status is not None:
            workers.append(system.start("worker", workers[0].command))
        return system.ledger.status(event).settled

    proxy.intercept = kill_the_worker_that_reads_the_pod
    system.policy(pods={}, via=proxy)
    workers.append(system.worker())

    event = system.send("pods.collect", namespace=namespace, name="poison")

    wait_for(restart_the_worker_and_tell_if_settled, "the job to be parked", 180)
    assert len(workers) == MAX_CRASHES + 1, "the last worker parks the job without running its step"
    assert admin.get(poison)
    assert "its worker was lost" in system.ledger.status(event).results[0].reason


def test_a_worker_refuses_a_newer_format_and_loses_nothing(system, admin, namespace):
    pod = admin.pod(namespace, "web", EVICTED)
    redis = system.ledger.store.redis
    system.policy(pods={})
    worker = system.worker()

    # This version's format is 2.
    redis.set("deadhead:format", 3)
    event = system.send("pods.collect", namespace=namespace)

    wait_for(lambda: "upgrade Deadhead" in worker.output(), "the refusal")
    command = system.cli("jobs")
    assert command.status == 1
    assert "format 3" in command.stderr
    assert admin.get(pod)
    assert system.ledger.stream.holds(event)

    redis.set("deadhead:format", 2)
    assert outcomes(system.settled(event)) == {"web": "deleted"}


def test_without_redis_nothing_is_deleted(system, admin, namespace, proxy, redis_server):
    pod = admin.pod(namespace, "web", EVICTED)
    redis_is_dead = threading.Event()

    def kill_redis_when_the_pod_is_read(request):
        if not redis_is_dead.is_set() and request.path.endswith("/web"):
            redis_server.kill()
            redis_is_dead.set()

    # A batch that a pause has held reads its pod again when it wakes. That read comes just before the deletion.
    system.policy(pods={}, via=proxy)
    worker = system.worker()
    system.ledger.pauses.add(None, "test", "paused")
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"web": "held"}
    proxy.intercept = kill_redis_when_the_pod_is_read

    lift_pauses(system.ledger)
    system.ledger.controls.wake([State.HELD])

    assert redis_is_dead.wait(30)
    wait_for(lambda: worker.output().count("cannot use Redis") >= 2, "the worker to give up")
    worker.kill()
    assert admin.get(pod)
    assert all(call.method == "GET" for call in proxy.calls)
