import time

import pytest

from deadhead.base.times import format_time
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import CUT, Reply
from tests.harness import outcomes
from tests.proxy import status_reply

DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]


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
    assert sorted((each.name, each.rule, each.sender, each.result) for each in system.audit()) == [
        ("disrupted", "pod.disrupted", "stream", "accepted"),
        ("preempting", "pod.stale", "stream", "accepted"),
    ]


def test_a_terminating_pod_sleeps_until_it_is_stuck_and_is_then_forced(system, admin, namespace):
    system.policy(pods={"stuckAfter": "1h"})
    system.worker()
    pod = admin.pod(namespace, "web", {"phase": "Running"}, node="lost")
    admin.delete(pod, gracePeriodSeconds=2)

    event = system.send("pods.collect", namespace=namespace, name="web")

    assert outcomes(system.until(event, lambda status: status.state is State.SLEEPING)) == {"web": "kept"}
    system.skip(3700)
    assert outcomes(system.until(event, lambda status: status.state is State.FINISHED)) == {"web": "deleted"}
    assert [each.verb for each in system.audit()] == ["force-delete"]


def test_a_finalizer_makes_a_pod_deleting_and_then_stuck(system, admin, namespace):
    pod = admin.pod(namespace, "web", EVICTED, finalizers=["example.com/hold"])
    system.policy(pods={"stuckAfter": "1h"})
    system.worker()

    event = system.send("pods.collect", namespace=namespace)

    system.until(event, lambda status: outcomes(status) == {"web": "deleting"})
    system.skip(3700)
    [result] = system.settled(event).results
    assert result.outcome == "stuck" and "example.com/hold" in result.reason
    assert admin.get(pod)["metadata"]["finalizers"] == ["example.com/hold"]
    admin.patch(pod, {"metadata": {"finalizers": None}})


def test_pods_that_change_after_the_list_are_judged_again(system, admin, namespace, proxy):
    pods = {name: admin.pod(namespace, name, EVICTED) for name in ("replaced", "protected", "touched", "vanished")}
    changes = {
        "replaced": lambda pod: (admin.delete(pod), admin.pod(namespace, "replaced", {"phase": "Running"})),
        "protected": lambda pod: admin.annotate(pod, {KEEP: "true"}),
        "touched": lambda pod: admin.annotate(pod, {"note": "x"}),
        "vanished": admin.delete,
    }

    def meddle(request):
        if request.method == "DELETE" and (name := request.path.rpartition("/")[2]) in changes:
            changes.pop(name)(pods[name])

    proxy.intercept = meddle
    system.policy(pods={}, via=proxy)
    system.worker()

    status = system.do("pods.collect", namespace=namespace)

    assert outcomes(status) == {"replaced": "replaced", "protected": "kept", "touched": "deleted", "vanished": "gone"}
    assert admin.names(POD, namespace) == ["protected", "replaced"]
    assert system.ledger.limits.spent("pods", 3600) == 1


def test_a_failing_pod_is_retried_then_parked_and_holds_up_no_other(system, admin, namespace, proxy):
    for name in ("a", "cursed", "z"):
        admin.pod(namespace, name, EVICTED)
    proxy.intercept = lambda r: status_reply(500, "etcd") if r.method == "DELETE" and "cursed" in r.path else None
    system.policy(pods={}, via=proxy, retries={"pods.delete": {"attempts": 3, "backoff": "100ms"}})
    system.worker()

    status = system.do("pods.collect", namespace=namespace)

    assert (status.state, outcomes(status)) == (State.PARKED, {"a": "deleted", "cursed": "failed", "z": "deleted"})
    assert sum(call.method == "DELETE" and "cursed" in call.path for call in proxy.calls) == 3
    [parked] = system.ledger.jobs.having(State.PARKED)
    assert "500: etcd" in parked.summary.problem


def test_a_deletion_that_the_server_left_half_done_is_finished(system, admin, namespace, proxy):
    """It marks the pod, and removes it in a second write. The proxy shows the state between the two."""
    pod = admin.pod(namespace, "web", EVICTED)
    marks = {"deletionTimestamp": format_time(time.time()), "deletionGracePeriodSeconds": 0}

    def die_half_way(request):
        if sum(call.method == "DELETE" for call in proxy.calls) != 1:
            return None
        return CUT if request.method == "DELETE" else Reply(200, pod | {"metadata": pod["metadata"] | marks})

    proxy.intercept = die_half_way
    system.policy(pods={}, via=proxy)
    system.worker()

    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"web": "deleted"}
    assert not admin.get(pod)


@pytest.mark.parametrize("named_by", [(), ("name",), ("name", "uid")])
def test_a_pod_whose_deletion_lost_its_answer_counts_as_deleted(system, admin, namespace, proxy, named_by):
    pod = admin.pod(namespace, "web", EVICTED)
    proxy.intercept = lambda request: proxy.forward(request) and CUT if request.method == "DELETE" else None
    system.policy(pods={}, via=proxy, retries={"pods.delete": {"backoff": "100ms"}})
    system.worker()

    status = system.do("pods.collect", namespace=namespace, **{key: pod["metadata"][key] for key in named_by})

    assert outcomes(status) == {"web": "deleted"}


def test_a_pod_that_is_named_with_its_uid_takes_one_task_and_is_judged_in_it(system, admin, namespace):
    pods = {"dead": admin.pod(namespace, "dead", EVICTED), "alive": admin.pod(namespace, "alive", {"phase": "Running"})}
    system.policy(pods={})
    system.worker().before_step = (steps := []).append

    found = {}
    for name, pod in pods.items():
        found |= outcomes(system.do("pods.collect", namespace=namespace, name=name, uid=pod["metadata"]["uid"]))

    assert found == {"dead": "deleted", "alive": "kept"} and steps == ["pods.delete"] * 2
    assert admin.names(POD, namespace) == ["alive"]
