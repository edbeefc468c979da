"""Specifies the chain `pods.collect`: what it deletes, and how it copes with slow pods, races and a failing server."""

import time

import pytest

from deadhead.base.times import HOUR, format_time
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from tests.harness import outcomes
from tests.proxy import status_reply

DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]
RUNNING = {"phase": "Running"}
OVER_AN_HOUR = HOUR + 100


def test_a_sweep_deletes_the_dead_and_says_why_others_stay(system, admin, namespace):
    admin.pod(namespace, "preempting", {"phase": "Failed", "reason": "Preempting"})
    admin.pod(namespace, "disrupted", {"phase": "Succeeded", "conditions": DISRUPTED})
    admin.pod(namespace, "running", {"phase": "Running", "conditions": DISRUPTED})
    admin.pod(namespace, "marked", EVICTED, annotations={KEEP: "true"})
    system.policy(pods={})
    system.worker()

    status = system.do("pods.collect", namespace=namespace)

    assert outcomes(status) == {"preempting": "deleted", "disrupted": "deleted", "marked": "kept"}
    assert admin.names(POD, namespace) == ["marked", "running"]
    assert sorted((record.name, record.rule, record.sender, record.result) for record in system.audit()) == [
        ("disrupted", "pod.disrupted", "stream", "accepted"),
        ("preempting", "pod.stale", "stream", "accepted"),
    ]


def test_a_terminating_pod_sleeps_until_it_is_stuck_and_is_then_forced(system, admin, namespace):
    system.policy(pods={"stuckAfter": "1h"})
    system.worker()
    pod = admin.pod(namespace, "web", RUNNING, node="lost")  # No kubelet will ever finish its deletion.
    admin.delete(pod, gracePeriodSeconds=2)

    event = system.send("pods.collect", namespace=namespace, name="web")
    sleeping = system.until(event, lambda status: status.state is State.SLEEPING)
    assert outcomes(sleeping) == {"web": "kept"}

    system.skip(OVER_AN_HOUR)
    finished = system.until(event, lambda status: status.state is State.FINISHED)
    assert outcomes(finished) == {"web": "deleted"}
    assert [record.verb for record in system.audit()] == ["force-delete"]


def test_a_pod_with_a_finalizer_is_deleting_and_then_stuck_and_keeps_its_finalizer(system, admin, namespace):
    pod = admin.pod(namespace, "web", EVICTED, finalizers=["example.com/hold"])
    system.policy(pods={"stuckAfter": "1h"})
    system.worker()

    event = system.send("pods.collect", namespace=namespace)
    system.until(event, lambda status: outcomes(status) == {"web": "deleting"})
    system.skip(OVER_AN_HOUR)

    [result] = system.settled(event).results
    assert result.outcome == "stuck"
    assert "example.com/hold" in result.reason
    assert admin.get(pod)["metadata"]["finalizers"] == ["example.com/hold"]

    # Let the pod go, so that other tests' sweeps do not find it.
    admin.patch(pod, {"metadata": {"finalizers": None}})


def test_pods_that_change_after_the_list_are_judged_again(system, admin, namespace, proxy):
    pods = {name: admin.pod(namespace, name, EVICTED) for name in ("replaced", "protected", "touched", "vanished")}

    def replace_with_a_running_pod(pod):
        admin.delete(pod)
        admin.pod(namespace, "replaced", RUNNING)

    pending_changes = {
        "replaced": replace_with_a_running_pod,
        "protected": lambda pod: admin.annotate(pod, {KEEP: "true"}),
        "touched": lambda pod: admin.annotate(pod, {"note": "x"}),
        "vanished": admin.delete,
    }

    def change_the_pod_before_its_first_delete(request):
        name = request.path.split("/")[-1]
        if request.method == "DELETE" and name in pending_changes:
            change = pending_changes.pop(name)
            change(pods[name])

    proxy.intercept = change_the_pod_before_its_first_delete
    system.policy(pods={}, via=proxy)
    system.worker()

    status = system.do("pods.collect", namespace=namespace)

    assert outcomes(status) == {"replaced": "replaced", "protected": "kept", "touched": "deleted", "vanished": "gone"}
    assert admin.names(POD, namespace) == ["protected", "replaced"]
    assert system.ledger.limits.spent("pods", HOUR) == 1, "only the one deletion counts against the budget"


def test_a_failing_pod_is_retried_then_parked_and_holds_up_no_other(system, admin, namespace, proxy):
    for name in ("a", "cursed", "z"):  # One pod is listed before the failing pod, and one after it.
        admin.pod(namespace, name, EVICTED)

    def deletes_the_cursed_pod(request):
        return request.method == "DELETE" and "cursed" in request.path

    proxy.intercept = lambda request: status_reply(500, "etcd") if deletes_the_cursed_pod(request) else None
    system.policy(pods={}, via=proxy, retries={"pods.delete": {"attempts": 3, "backoff": "100ms"}})
    system.worker()

    status = system.do("pods.collect", namespace=namespace)

    assert status.state is State.PARKED
    assert outcomes(status) == {"a": "deleted", "cursed": "failed", "z": "deleted"}
    assert sum(deletes_the_cursed_pod(request) for request in proxy.calls) == 3
    [parked] = system.ledger.jobs.in_states(State.PARKED)
    assert "500: etcd" in parked.summary.problem


def test_a_deletion_that_the_server_left_half_done_is_finished(system, admin, namespace, proxy):
    """The server marks a pod in one write, and removes it in a second. The proxy shows the state between the two."""
    pod = admin.pod(namespace, "web", EVICTED)
    deletion_marks = {"deletionTimestamp": format_time(time.time()), "deletionGracePeriodSeconds": 0}
    half_deleted_pod = pod | {"metadata": pod["metadata"] | deletion_marks}

    def die_during_the_first_delete(request):
        deletes_so_far = sum(call.method == "DELETE" for call in proxy.calls)
        if deletes_so_far != 1:
            return None
        return CLOSE_CONNECTION if request.method == "DELETE" else Reply(200, half_deleted_pod)

    proxy.intercept = die_during_the_first_delete
    system.policy(pods={}, via=proxy)
    system.worker()

    status = system.do("pods.collect", namespace=namespace)

    assert outcomes(status) == {"web": "deleted"}
    assert not admin.get(pod)


@pytest.mark.parametrize("named_by", [(), ("name",), ("name", "uid")])
def test_a_pod_that_is_found_half_deleted_goes_long_before_it_would_be_stuck(system, admin, namespace, proxy, named_by):
    """The real server cannot be stopped between its two writes, so the proxy adds the marks of the first."""
    pod = admin.pod(namespace, "web", EVICTED)
    deletion_marks = {"deletionTimestamp": format_time(time.time() - 10), "deletionGracePeriodSeconds": 0}
    half_deleted_pod = pod | {"metadata": pod["metadata"] | deletion_marks}

    def show_the_marks(request):
        if request.method != "GET" or f"{namespace}/pods" not in request.path or not admin.get(pod):
            return None
        pod_list = {"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": [half_deleted_pod]}
        return Reply(200, half_deleted_pod if "/pods/web" in request.path else pod_list)

    proxy.intercept = show_the_marks
    system.policy(pods={"stuckAfter": "1h"}, via=proxy)
    system.worker()

    status = system.do("pods.collect", namespace=namespace, **{key: pod["metadata"][key] for key in named_by})

    assert outcomes(status) == {"web": "deleted"}
    assert not admin.get(pod)


@pytest.mark.parametrize("named_by", [(), ("name",), ("name", "uid")])
def test_a_pod_whose_deletion_lost_its_answer_counts_as_deleted(system, admin, namespace, proxy, named_by):
    pod = admin.pod(namespace, "web", EVICTED)

    def delete_and_lose_the_answer(request):
        if request.method != "DELETE":
            return None
        proxy.forward(request)
        return CLOSE_CONNECTION

    proxy.intercept = delete_and_lose_the_answer
    system.policy(pods={}, via=proxy, retries={"pods.delete": {"backoff": "100ms"}})
    system.worker()

    status = system.do("pods.collect", namespace=namespace, **{key: pod["metadata"][key] for key in named_by})

    assert outcomes(status) == {"web": "deleted"}


def test_a_pod_that_is_named_with_its_uid_takes_one_task_and_is_judged_in_it(system, admin, namespace):
    dead = admin.pod(namespace, "dead", EVICTED)
    alive = admin.pod(namespace, "alive", RUNNING)
    system.policy(pods={})
    steps = []
    system.worker().before_step = steps.append

    dead_status = system.do("pods.collect", namespace=namespace, name="dead", uid=dead["metadata"]["uid"])
    alive_status = system.do("pods.collect", namespace=namespace, name="alive", uid=alive["metadata"]["uid"])

    assert outcomes(dead_status) == {"dead": "deleted"}
    assert outcomes(alive_status) == {"alive": "kept"}
    assert steps == ["pods.delete", "pods.delete"]
    assert admin.names(POD, namespace) == ["alive"]
