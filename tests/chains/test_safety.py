import threading
import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import format_time
from deadhead.features.shoots.stages import HIBERNATED_AT, WARNED_AT, WOKEN_AT, hibernated
from deadhead.kube.objects import EVENT, POD, SHOOT, annotations
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.operations import holds
from deadhead.safety.marks import KEEP, KEEP_UNTIL
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.garden import REFUSAL, plant_shoot, remove_shoot
from deadhead.sandbox.web import CUT, Reply, WebServer
from tests.harness import outcomes


@pytest.fixture
def stale(namespace):
    return {"namespaces": [namespace], "maxAge": "1ms"}


def test_a_pause_stops_a_batch_half_way_and_each_pod_is_checked_again(system, admin, namespace, proxy):
    in_parallel(lambda number: admin.pod(namespace, f"p{number:02}", EVICTED), range(40))
    lock, deletes = threading.Lock(), []

    def pause_at_the_tenth(request):
        with lock:
            deletes.extend([request] * (request.method == "DELETE"))
            if len(deletes) == 10 and request.method == "DELETE":
                system.ledger.pauses.add("default", "test", "paused for a test")

    proxy.intercept = pause_at_the_tenth
    system.policy(pods={}, via=proxy)
    system.worker()

    event = system.send("pods.collect", namespace=namespace)

    status = system.settled(event)
    held = [result.name for result in status.results if result.outcome == "held"]
    assert status.state is State.HELD and held == admin.names(POD, namespace) and len(held) >= 27
    explained = system.cli("explain", f"pod/{held[0]}", "-n", namespace, "-o", "json").json["results"]
    assert [(each["outcome"], "paused for a test" in each["reason"]) for each in explained] == [("held", True)]
    admin.patch(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": held[0]}},
        {"metadata": {"annotations": {KEEP: "true"}}},
    )
    system.cli("resume", "--cluster", "default")
    final = outcomes(system.until(event, lambda status: status.state is State.FINISHED))
    assert admin.names(POD, namespace) == [held[0]]
    assert (final.pop(held[0]), len(final), set(final.values())) == ("kept", 39, {"deleted"})


def test_an_approval_is_for_one_uid_and_is_checked_again(system, plane, admin, namespace, stale):
    shoots = {name: plant_shoot(admin, namespace, name) for name in ("approved", "protected", "recreated")}
    system.policy(shoots=stale | {"approval": True})
    system.worker()
    event = system.send("shoot.retire")
    assert set(outcomes(system.settled(event)).values()) == {"held"} and not plane.writes(namespace)
    admin.annotate(shoots["protected"], {KEEP: "true"})
    remove_shoot(admin, shoots["recreated"])
    plant_shoot(admin, namespace, "recreated")

    for name in shoots:
        assert system.cli("approve", name, "-n", namespace).status == 0

    expected = {"approved": "deleted", "protected": "kept", "recreated": "held"}
    system.until(event, lambda status: status.settled and outcomes(status) == expected)
    assert admin.names(SHOOT, namespace) == ["protected", "recreated"]
    assert system.cli("approve", "protected", "-n", namespace).status == 2
    records = system.cli("audit", "--name", "approved", "-o", "json").json["records"]
    assert [each["verb"] for each in records] == ["approve", "confirm", "delete"]
    explained = system.cli("explain", "shoots/approved", "-n", namespace).stdout
    assert "deleted" in explained and "shoot.stale" in explained


def test_staged_retirement_and_each_way_to_stop_it(system, admin, namespace, stale):
    names = ("doomed", "woken", "kept", "labelled", "extended", "cancelled")
    shoots = {name: plant_shoot(admin, namespace, name) for name in names}
    shoots["asleep"] = plant_shoot(admin, namespace, "asleep", {"hibernation": {"enabled": True}})
    system.policy(shoots=stale | {"warnFor": "1h", "hibernateFor": "30m"})
    system.worker()
    system.watcher()

    def marks(name):
        return annotations(admin.get(shoots[name]))

    wait_for(lambda: len(list(system.ledger.objects.listed({"state": ["warned"]}))) == len(shoots), "the warnings")
    system.skip(3602)
    wait_for(lambda: all(HIBERNATED_AT in marks(name) for name in shoots), "the hibernation")
    assert all(WARNED_AT in marks(name) and hibernated(admin.get(shoots[name])) for name in shoots)
    tomorrow = format_time(time.time() + 86400)
    admin.patch(shoots["woken"], {"spec": {"hibernation": {"enabled": False}}})
    admin.annotate(shoots["kept"], {KEEP: "true"})
    admin.annotate(shoots["asleep"], {KEEP: "true"})
    admin.annotate(shoots["extended"], {KEEP_UNTIL: tomorrow})
    admin.patch(shoots["labelled"], {"metadata": {"labels": {"owner.do-not-delete": "true"}}})
    job = system.do("shoot.retire", namespace=namespace, name="cancelled").job
    assert system.cli("cancel", job).status == 0
    wait_for(lambda: [name for name in shoots if HIBERNATED_AT in marks(name)] == ["doomed"], "our marks to go")
    system.skip(1802)
    wait_for(lambda: not admin.get(shoots["doomed"]), "the deletion")
    system.rest()

    assert marks("woken").keys() == {WOKEN_AT}
    assert {name: marks(name) for name in ("kept", "asleep", "labelled", "extended", "cancelled")} == {
        "kept": {KEEP: "true"},
        "asleep": {KEEP: "true"},
        "labelled": {},
        "extended": {KEEP_UNTIL: tomorrow},
        "cancelled": {},
    }
    assert [each["metadata"]["name"] for each in admin.cluster.list(SHOOT, namespace) if hibernated(each)] == ["asleep"]
    posted = [each for each in admin.cluster.list(EVENT, namespace) if each["involvedObject"]["name"] == "doomed"]
    assert sorted(each["reason"] for each in posted) == ["RetirementHibernation", "RetirementScheduled"]
    assert "that changes in 23h29m" in system.cli("explain", "shoot/extended", "-n", namespace).stdout


def test_notifications_are_retried_summed_up_and_never_hold_a_deletion(system, admin, namespace, stale):
    plant_shoot(admin, namespace, "stale")
    plant_shoot(admin, namespace, "refused", annotations={REFUSAL: "<!channel> no"})
    in_parallel(lambda number: admin.pod(namespace, f"p{number}", EVICTED), range(30))
    working, delivered = threading.Event(), []

    def answer(request):
        if not working.is_set():
            return Reply(503)
        delivered.append(request.json()["text"])
        return Reply(200)

    with WebServer(answer) as hook:
        retries = {"notify.webhook": {"attempts": 100, "backoff": "100ms"}}
        system.policy(shoots=stale, pods={}, budget={"pods": 25}, notify={"format": "slack"}, retries=retries)
        worker = system.worker(env={"DEADHEAD_WEBHOOK_URL": f"{hook.url}/hooks/s3cret"})
        assert outcomes(system.do("shoot.retire")) == {"stale": "deleted", "refused": "failed"}
        assert system.do("pods.collect", namespace=namespace).state is State.HELD
        wait_for(lambda: len(hook.calls) >= 3, "failed deliveries")
        working.set()
        wait_for(lambda: not any(system.ledger.jobs.having(*(s for s in State if s.active))), "the deliveries", 60)

    # Notices gather for a second, so those about the two shoots may leave in one message or in two.
    assert sorted(text.splitlines()[0].partition(": ")[2] for text in delivered) in (
        ["1 breaker-tripped, 25 deleted", "1 deleted", "1 failed"],
        ["1 breaker-tripped, 25 deleted", "1 deleted, 1 failed"],
    )
    assert "&lt;!channel&gt; no" in "".join(delivered) and "<" not in "".join(delivered)
    posted = {each["involvedObject"]["name"]: each["reason"] for each in admin.cluster.list(EVENT, namespace)}
    assert posted == {"stale": "Retired", "refused": "RetirementFailed"}
    assert "s3cret" not in worker.output() + str(system.audit())
    assert "unknown: the webhook answered 503" in {each.result for each in system.audit()}


def test_a_warning_whose_answer_is_lost_is_posted_and_no_sender_skips_it(system, admin, namespace, proxy, stale):
    shoot = plant_shoot(admin, namespace, "dev-1")
    proxy.intercept = lambda request: proxy.forward(request) and CUT if request.method == "PATCH" else None
    system.policy(shoots=stale | {"warnFor": "1h"}, via=proxy)
    system.worker()

    status = system.do(
        "shoot.retire", namespace=namespace, name="dev-1", uid=shoot["metadata"]["uid"], params={"now": True}
    )

    assert outcomes(status) == {"dev-1": "kept"} and WARNED_AT in annotations(admin.get(shoot))
    [posted] = wait_for(lambda: list(admin.cluster.list(EVENT, namespace)), "the warning")
    assert "to be deleted at" in posted["message"]


def test_a_resume_between_a_denial_and_its_record_is_not_missed(system, admin, namespace, monkeypatch):
    pod, end_step = admin.pod(namespace, "dead", EVICTED), Jobs.end_step

    def resume_first(jobs, ran, findings, transition):
        if any(each.outcome == "held" for each in findings.results.values()):
            holds.resume(system.ledger, "a test", holds.Lifting())
        return end_step(jobs, ran, findings, transition)

    monkeypatch.setattr(Jobs, "end_step", resume_first)
    system.ledger.pauses.add(None, "test", "paused for a test")
    system.serve(pods={})
    system.until(system.send("pods.collect", namespace=namespace, name="dead"), lambda status: status.state.ended)
    assert not admin.get(pod)
