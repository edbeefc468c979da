"""Postpone, approve and reject."""

import shlex
import time

import pytest

from deadhead import InvalidInput
from deadhead.base.processes import free_port, wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.features.shoots.stages import hibernated
from deadhead.kube.objects import NAMESPACE, annotations
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.sandbox.garden import plant_shoot
from tests.harness import outcomes
from tests.receivers import OWNERS


def said(system, verb):
    return [(each.sender.partition(":")[0], each.name, each.evidence) for each in system.audit() if each.verb == verb]


def test_postponing_is_bounded_never_shortens_and_works_in_a_pause(system, admin, namespace, plant, client):
    obj = plant()
    system.serve(owners={"maxPostpone": "5d"})
    system.cli("pause")

    def postpone(length, *flags, subject="cm/a"):
        return system.cli("postpone", subject, "-n", namespace, "--for", length, *flags)

    assert (refused := postpone("6d")).status == 2 and "at most 5d" in refused.stderr
    raw = system.do("object.postpone", namespace=namespace, name="a", params={"kind": "cm", "for": "6d"})
    assert outcomes(raw) == {"a": "failed"}
    assert postpone("1d", "--uid", "another").status == postpone("1d", subject="cm/b").status == 1
    assert "has no namespace" in postpone("1d", subject=f"ns/{namespace}").stdout
    assert not annotations(admin.get(obj))

    assert postpone("3d", "--reason", "demo on Friday").status == 0
    until = annotations(admin.get(obj))[KEEP_UNTIL]
    assert parse_time(until) == pytest.approx(time.time() + 3 * DAY, abs=MINUTE)
    assert client.postpone("ConfigMap", "a", "1h", namespace=namespace).wait().results[0].outcome == "done"
    assert annotations(admin.get(obj))[KEEP_UNTIL] == until
    [(sender, name, evidence)] = said(system, "postpone")
    assert (sender, name) == ("cli", "a") and evidence.endswith("demo on Friday")
    assert client.postpone("ns", namespace, "1h").wait().results[0].outcome == "done"
    assert KEEP_UNTIL in annotations(admin.cluster.get(NAMESPACE, None, namespace))


def test_postponing_voids_an_approval_and_the_approver_is_asked_again(
    system, admin, namespace, hooks, rule, plant, sweep, later, client
):
    obj = plant()
    system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
    sweep(), sweep()
    [notice] = hooks.awaited("ops", "approval")
    assert (
        notice["command"]
        == f"deadhead approve configmap/a -n {namespace} --cluster default --uid {obj['metadata']['uid']} "
        f"--version {client.approvals()[0].version}"
    )
    system.cli("pause"), system.cli("approve", "cm/a", "-n", namespace), system.rest()
    client.postpone("cm", "a", "1d", namespace=namespace).wait()
    system.cli("resume"), later(1)
    [row] = client.report()["upcoming"]
    assert parse_time(row["time"]) == pytest.approx(time.time() + DAY, abs=MINUTE) and not client.approvals()

    later(DAY + MINUTE)
    assert admin.get(obj) and len(hooks.awaited("ops", "approval", 2)) == 2
    assert [each.uid for each in client.approvals()] == [obj["metadata"]["uid"]]


def test_postponing_wakes_a_shoot_that_was_hibernated_on_its_way_out(system, admin, namespace, client):
    shoot = plant_shoot(admin, namespace, "dev")
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "hibernateFor": "1h"})
    system.do("shoot.retire")
    assert hibernated(admin.get(shoot))

    client.postpone("shoot", "dev", "1d", namespace=namespace).wait(), system.rest()

    assert not hibernated(admin.get(shoot))
    assert parse_time(client.report()["upcoming"][0]["time"]) == pytest.approx(time.time() + DAY + HOUR, abs=MINUTE)


def test_several_shoots_are_announced_approved_and_rejected(system, admin, namespace, hooks, later, client):
    shoots = {name: plant_shoot(admin, namespace, name, labels={"team": "shop"}) for name in "abcd"}
    section = {"namespaces": [namespace], "maxAge": "1ms", "approval": True}
    system.serve(shoots=section, owners=OWNERS, notify={"routes": [hooks.route("ops")]})
    system.do("shoot.retire"), system.do("shoot.retire")
    assert sorted(each["name"] for each in hooks.awaited("ops", "approval", 4)) == [*"abcd"]
    assert {(each.name, each.owner, each.rule) for each in client.approvals()} == {
        (name, "shop", "shoot.stale") for name in "abcd"
    }

    assert system.cli("approve", "a", "typo").status == system.cli("reject", "c", "--reason", " ").status == 2
    assert not said(system, "approve")
    assert system.cli("reject", "shoot/c", "--reason", "a customer is on it").status == 0
    assert system.cli("approve", "a", "shoots/b", "--reason", "ticket 7").status == 0
    system.rest()

    kept = system.do("shoot.retire", namespace=namespace, name="c").results[0]
    assert kept.outcome == "kept" and "a customer is on it" in kept.reason
    assert "a customer is on it" in (planned := system.cli("plan")).stdout and "Rejections" not in planned.stderr
    blind = system.cli("plan", env={"DEADHEAD_REDIS_URL": f"redis://:s3cret@127.0.0.1:{free_port()}"})
    assert blind.status == 0 and "Rejections cannot be read" in blind.stderr and "s3cret" not in blind.stderr
    assert [each.name for each in client.approvals()] == ["d"]
    assert said(system, "approve") == [("cli", "a", "ticket 7"), ("cli", "b", "ticket 7")]
    assert said(system, "reject") == [("cli", "c", "a customer is on it")]

    with pytest.raises(InvalidInput, match="with that UID"):
        client.approve("shoot", "c", uid=shoots["d"]["metadata"]["uid"])
    client.approve("shoot", "c", uid=shoots["c"]["metadata"]["uid"])
    wait_for(lambda: not admin.get(shoots["c"]), "it to go")
    assert [name for name, each in shoots.items() if admin.get(each)] == ["d"]


def test_a_rejection_stands_for_that_object_and_for_what_would_take_it_along(
    system, admin, namespace, rule, plant, sweep, later, client
):
    parent = plant("parent")
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["metadata"]["uid"]}
    child, other = plant("child", ownerReferences=[reference]), plant("other")
    system.serve(rules=[rule(after="1h")])
    sweep()
    for name in ("child", "other"):
        client.reject("cm", name, "needed", namespace=namespace)
    admin.delete(other)
    namesake = plant("other")
    sweep(), later(40 * DAY)

    assert admin.get(parent) and admin.get(child) and not admin.get(namesake)
    assert outcomes(sweep()) == {"parent": "kept", "child": "kept"}
    client.approve("cm", "child", namespace=namespace), system.rest()
    assert not admin.get(child)


def test_cancel_and_retry_are_audited_and_jobs_name_their_objects(system, namespace, rule, plant, sweep, client):
    for name in "abcde":
        plant(name)
    freeze = {"freezes": [{"from": "2020-01-01", "until": format_time(time.time() + DAY)}]}
    system.serve(rules=[rule(schedule=freeze)])
    sweep()

    [job] = client.jobs("held")
    assert [each["name"] for each in job["objects"]] == [*"abcde"]
    for command in (["jobs"], ["explain", "cm/e", "-n", namespace]):
        assert f"ConfigMap {namespace}/c and 2 more" in system.cli(*command).stdout
    client.retry(job["id"], "the freeze is over"), system.rest()
    system.cli("cancel", job["id"], "--reason", "wrong rule")

    assert said(system, "retry") == [("portal", None, f"object.expire job {job['id']}: the freeze is over")]
    assert said(system, "cancel") == [("cli", None, f"object.expire job {job['id']}: wrong rule")]
    assert client.job(job["id"]).status().state is State.CANCELLED


@pytest.mark.parametrize("approved", ["before", "during", "never"])
def test_no_approval_and_no_request_for_one_outlives_a_postponement_by_hand(
    system, admin, namespace, hooks, rule, plant, sweep, later, client, approved
):
    obj = plant()
    system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
    sweep(), hooks.awaited("ops", "approval"), system.cli("pause")
    steps = [
        lambda: client.approve("cm", "a", namespace=namespace),
        lambda: admin.annotate(obj, {KEEP_UNTIL: format_time(time.time() + 7 * DAY)}),
    ]
    for step in {"before": steps, "during": steps[::-1], "never": steps[1:]}[approved]:
        step(), system.rest()
    system.cli("resume"), system.rest(), sweep(), later(7 * DAY + MINUTE)

    assert hooks.awaited("ops", "approval", 2) and admin.get(obj)
    client.approve("cm", "a", namespace=namespace), system.rest()
    assert not admin.get(obj)


def test_a_decision_about_an_object_that_has_gone_does_not_touch_its_successor(
    system, admin, namespace, hooks, rule, plant, sweep, client
):
    old = plant()
    system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
    sweep()
    [notice] = hooks.awaited("ops", "approval")
    client.reject("cm", "a", "no", namespace=namespace), system.rest()
    admin.delete(old)
    new = plant()
    sweep()
    assert client.reject("cm", "a", "nor this", namespace=namespace).uid == new["metadata"]["uid"]

    system.cli(*shlex.split(notice["command"])[1:]), system.rest()
    assert admin.get(new) and list(system.ledger.objects.rejections()) == [new["metadata"]["uid"]]
    watcher = system.watcher()
    watcher.wait_until(lambda: "every watch has started" in watcher.output())
    admin.delete(new)
    wait_for(lambda: not system.ledger.objects.rejections(), "its rejection to go with it")


def test_what_a_pause_holds_can_be_rejected_and_a_blank_name_lifts_nothing(
    system, admin, namespace, rule, plant, sweep, client
):
    kept, other = plant("kept"), plant("other")
    system.serve(rules=[rule()])
    system.cli("pause"), sweep()

    client.reject("cm", "kept", "needed", namespace=namespace)
    assert system.cli("resume", "--budget", "").status == system.cli("resume", "--cluster", " ").status == 2
    assert list(system.ledger.pauses.reasons()) == ["*"]
    system.cli("resume")

    wait_for(lambda: not admin.get(other), "the other to go"), system.rest()
    assert admin.get(kept)


def test_namesakes_in_two_api_groups_are_approved_and_restored_apart(system, admin, namespace, rule, define):
    one, two = kinds = define("Gate"), define("Gate")
    for each in kinds:
        admin.create(
            {"apiVersion": each.api_version, "kind": "Gate", "metadata": {"namespace": namespace, "name": "a"}}
        )
    system.serve(rules=[rule(kinds=[str(each) for each in kinds], approval=True)])
    system.do("object.expire", namespace=namespace)

    def left():
        return [each for each in kinds if admin.names(each, namespace)]

    assert system.cli("approve", "gate/a", "-n", namespace).status == 2
    assert system.cli("approve", "gates.elsewhere.example.com/a", "-n", namespace).status == 2
    assert system.cli("approve", f"{one}/a", "-n", namespace).status == 0
    wait_for(lambda: left() == [two], "the one that was named to go"), system.rest()
    assert system.cli("approve", "gate/a", "-n", namespace).status == 0
    wait_for(lambda: not left(), "the other to go"), system.rest()

    assert "KIND.GROUP" in system.cli("restore", "gate/a", "-n", namespace).stderr
    assert system.cli("restore", f"{one}/a", "-n", namespace).status == 0 and left() == [one]
