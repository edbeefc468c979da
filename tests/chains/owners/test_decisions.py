"""What a person can decide about a deletion: to postpone, approve or reject it, or to retry or cancel its job."""

import shlex
import time

import pytest

from deadhead import InvalidInput
from deadhead.base.processes import free_port, wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.features.shoots.stages import is_hibernated
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import NAMESPACE, annotations
from deadhead.ledger.queue.job import State
from deadhead.sandbox.garden import plant_shoot
from tests.harness import outcomes
from tests.receivers import OWNERS


def audited(system, verb):
    """Return the sender, the object's name and the evidence of each audit record with the verb."""
    acts = []
    for record in system.audit():
        if record.verb == verb:
            # A command's sender is `cli:USER`, and the user differs from machine to machine.
            sender, _, _ = record.sender.partition(":")
            acts.append((sender, record.name, record.evidence))
    return acts


def about_from_now(seconds):
    return pytest.approx(time.time() + seconds, abs=MINUTE)


class TestPostponing:
    @pytest.fixture
    def paused(self, system):
        """A worker that allows postponements of up to 5 days. It is paused, which must not stop a postponement."""
        system.serve(owners={"maxPostpone": "5d"})
        system.cli("pause")

    @pytest.fixture
    def postpone(self, system, namespace):
        return lambda subject, length, *flags: system.cli("postpone", subject, "-n", namespace, "--for", length, *flags)

    @pytest.mark.usefixtures("paused")
    def test_is_refused_beyond_the_limit_and_for_any_other_object(self, system, admin, namespace, plant, postpone):
        obj = plant()

        too_long = postpone("cm/a", "6d")
        assert too_long.status == 2
        assert "at most 5d" in too_long.stderr
        # The worker checks the limit too, since an event need not come from the command.
        raw_event = system.do("object.postpone", namespace=namespace, name="a", params={"kind": "cm", "for": "6d"})
        assert outcomes(raw_event) == {"a": "failed"}

        assert postpone("cm/a", "1d", "--uid", "another").status == 1
        assert postpone("cm/b", "1d").status == 1
        assert "has no namespace" in postpone(f"ns/{namespace}", "1d").stdout
        assert not annotations(admin.get(obj))
        assert not audited(system, "postpone")

    @pytest.mark.usefixtures("paused")
    def test_marks_the_object_and_never_shortens_the_mark(self, system, admin, namespace, plant, client, postpone):
        obj = plant()

        assert postpone("cm/a", "3d", "--reason", "demo on Friday").status == 0
        until = annotations(admin.get(obj))[KEEP_UNTIL]
        assert parse_time(until) == about_from_now(3 * DAY)

        shorter = client.postpone("ConfigMap", "a", "1h", namespace=namespace).wait()
        assert shorter.results[0].outcome == "done"
        assert annotations(admin.get(obj))[KEEP_UNTIL] == until
        [(sender, name, evidence)] = audited(system, "postpone")
        assert (sender, name) == ("cli", "a")
        assert evidence.endswith("demo on Friday")

    @pytest.mark.usefixtures("paused")
    def test_marks_a_namespace(self, admin, namespace, client):
        status = client.postpone("ns", namespace, "1h").wait()

        assert status.results[0].outcome == "done"
        assert KEEP_UNTIL in annotations(admin.cluster.get(NAMESPACE, None, namespace))

    def test_voids_an_approval_and_the_approver_is_asked_again(
        self, system, admin, namespace, hooks, rule, plant, sweep, later, client
    ):
        obj = plant()
        uid = obj["metadata"]["uid"]
        system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
        sweep()
        sweep()  # A second sweep must not ask a second time.
        [notice] = hooks.awaited("ops", "approval")
        version = client.approvals()[0].version
        expected_command = f"deadhead approve configmap/a -n {namespace} --cluster default --uid {uid}"
        assert notice["command"] == f"{expected_command} --version {version}"

        # The pause keeps the approved object there until it has been postponed.
        system.cli("pause")
        system.cli("approve", "cm/a", "-n", namespace)
        system.rest()
        client.postpone("cm", "a", "1d", namespace=namespace).wait()
        system.cli("resume")
        # A decision that began before the postponement gives way, and the next look then follows within seconds.
        [row] = wait_for(lambda: client.report()["upcoming"], "the new time")
        assert parse_time(row["time"]) == about_from_now(DAY)
        assert not client.approvals()

        later(DAY + MINUTE)
        assert admin.get(obj)
        assert len(hooks.awaited("ops", "approval", 2)) == 2
        assert [entry.uid for entry in client.approvals()] == [uid]

    @pytest.mark.parametrize("approved", ["before", "during", "never"])
    def test_by_hand_outlives_any_approval_and_any_request_for_one(
        self, system, admin, namespace, hooks, rule, plant, sweep, later, client, approved
    ):
        obj = plant()
        system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
        sweep()
        hooks.awaited("ops", "approval")

        def approve():
            client.approve("cm", "a", namespace=namespace)
            system.rest()

        # The pause keeps an approved object there until it has been postponed.
        system.cli("pause")
        if approved == "before":
            approve()
        admin.annotate(obj, {KEEP_UNTIL: format_time(time.time() + 7 * DAY)})
        system.rest()
        if approved == "during":
            approve()
        system.cli("resume")
        system.rest()
        sweep()
        later(7 * DAY + MINUTE)

        hooks.awaited("ops", "approval", 2)
        assert admin.get(obj)
        approve()
        assert not admin.get(obj)

    def test_wakes_a_shoot_that_was_hibernated_on_its_way_out(self, system, admin, namespace, client):
        shoot = plant_shoot(admin, namespace, "dev")
        system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "hibernateFor": "1h"})
        system.do("shoot.retire")
        assert is_hibernated(admin.get(shoot))

        client.postpone("shoot", "dev", "1d", namespace=namespace).wait()
        system.rest()

        assert not is_hibernated(admin.get(shoot))
        # After the postponement, it is hibernated for its hour again.
        assert parse_time(client.report()["upcoming"][0]["time"]) == about_from_now(DAY + HOUR)


class TestApprovingAndRejecting:
    def test_several_shoots_are_announced_approved_and_rejected(self, system, admin, namespace, hooks, client):
        shoots = {name: plant_shoot(admin, namespace, name, labels={"team": "shop"}) for name in ("a", "b", "c", "d")}
        section = {"namespaces": [namespace], "maxAge": "1ms", "approval": True}
        system.serve(shoots=section, owners=OWNERS, notify={"routes": [hooks.route("ops")]})

        # Each shoot is announced once, although it is swept twice.
        system.do("shoot.retire")
        system.do("shoot.retire")
        assert sorted(notice["name"] for notice in hooks.awaited("ops", "approval", 4)) == list(shoots)
        waiting = {(entry.name, entry.owner, entry.rule) for entry in client.approvals()}
        assert waiting == {(name, "shop", "shoot.stale") for name in shoots}

        # One wrong name spoils the whole command, and a blank reason is none.
        assert system.cli("approve", "a", "typo").status == 2
        assert system.cli("reject", "c", "--reason", " ").status == 2
        assert not audited(system, "approve")

        assert system.cli("reject", "shoot/c", "--reason", "a customer is on it").status == 0
        assert system.cli("approve", "a", "shoots/b", "--reason", "ticket 7").status == 0
        system.rest()
        assert [entry.name for entry in client.approvals()] == ["d"]
        assert audited(system, "approve") == [("cli", "a", "ticket 7"), ("cli", "b", "ticket 7")]
        assert audited(system, "reject") == [("cli", "c", "a customer is on it")]

        # A real run and a plan both give the rejection as their reason.
        result = system.do("shoot.retire", namespace=namespace, name="c").results[0]
        assert result.outcome == "kept"
        assert "a customer is on it" in result.reason
        plan = system.cli("plan")
        assert "a customer is on it" in plan.stdout
        assert "Rejections" not in plan.stderr

        # A plan that cannot reach Redis says what it lacks, and does not show the password.
        plan = system.cli("plan", env={"DEADHEAD_REDIS_URL": f"redis://:s3cret@127.0.0.1:{free_port()}"})
        assert plan.status == 0
        assert "Rejections cannot be read" in plan.stderr
        assert "s3cret" not in plan.stderr

        # An approval lifts the rejection, but only with the right UID.
        with pytest.raises(InvalidInput, match="with that UID"):
            client.approve("shoot", "c", uid=shoots["d"]["metadata"]["uid"])
        client.approve("shoot", "c", uid=shoots["c"]["metadata"]["uid"])
        wait_for(lambda: not admin.get(shoots["c"]), "the approved shoot to go")
        assert [name for name, shoot in shoots.items() if admin.get(shoot)] == ["d"]

    def test_a_rejection_keeps_its_object_and_what_would_take_it_along_but_no_namesake(
        self, system, admin, namespace, rule, plant, sweep, later, client
    ):
        parent = plant("parent")
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["metadata"]["uid"]}
        child = plant("child", ownerReferences=[reference])
        other = plant("other")
        system.serve(rules=[rule(after="1h")])
        sweep()
        for name in ("child", "other"):
            client.reject("cm", name, "needed", namespace=namespace)
        admin.delete(other)
        namesake = plant("other")

        sweep()
        later(40 * DAY)  # Every record is looked at again within 30 days, and a rejection must outlast that.

        assert admin.get(parent)
        assert admin.get(child)
        assert not admin.get(namesake)
        assert outcomes(sweep()) == {"parent": "kept", "child": "kept"}

        client.approve("cm", "child", namespace=namespace)
        system.rest()
        assert not admin.get(child)

    def test_a_decision_about_an_object_that_has_gone_does_not_touch_its_successor(
        self, system, admin, namespace, hooks, rule, plant, sweep, client
    ):
        predecessor = plant()
        system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
        sweep()
        [old_notice] = hooks.awaited("ops", "approval")
        client.reject("cm", "a", "no", namespace=namespace)
        system.rest()
        admin.delete(predecessor)
        successor = plant()
        successor_uid = successor["metadata"]["uid"]
        sweep()
        assert client.reject("cm", "a", "nor this", namespace=namespace).uid == successor_uid

        _program, *arguments = shlex.split(old_notice["command"])
        system.cli(*arguments)
        system.rest()

        assert admin.get(successor)
        assert list(system.ledger.objects.rejections()) == [successor_uid]

        # With a watcher, a rejection ends when its object goes.
        watcher = system.watcher()
        watcher.wait_until(lambda: "every watch has started" in watcher.output())
        admin.delete(successor)
        wait_for(lambda: not system.ledger.objects.rejections(), "the rejection to go with its object")

    def test_what_a_pause_holds_can_be_rejected(self, system, admin, namespace, rule, plant, sweep, client):
        kept = plant("kept")
        other = plant("other")
        system.serve(rules=[rule()])
        system.cli("pause")
        sweep()

        client.reject("cm", "kept", "needed", namespace=namespace)
        system.cli("resume")

        wait_for(lambda: not admin.get(other), "the other object to go")
        system.rest()
        assert admin.get(kept)

    def test_namesakes_in_two_api_groups_are_approved_and_restored_apart(self, system, admin, namespace, rule, define):
        first_kind = define("Gate")
        second_kind = define("Gate")
        kinds = [first_kind, second_kind]
        metadata = {"namespace": namespace, "name": "a"}
        for kind in kinds:
            admin.create({"apiVersion": kind.api_version, "kind": "Gate", "metadata": metadata})
        system.serve(rules=[rule(kinds=[str(kind) for kind in kinds], approval=True)])
        system.do("object.expire", namespace=namespace)

        def kinds_left():
            return [kind for kind in kinds if admin.names(kind, namespace)]

        # Without a group the name is ambiguous, and with a third group it means neither.
        assert system.cli("approve", "gate/a", "-n", namespace).status == 2
        assert system.cli("approve", "gates.elsewhere.example.com/a", "-n", namespace).status == 2
        assert system.cli("approve", f"{first_kind}/a", "-n", namespace).status == 0
        wait_for(lambda: kinds_left() == [second_kind], "the object that was named to go")
        system.rest()

        # Now only one object is left, so the bare kind will do.
        assert system.cli("approve", "gate/a", "-n", namespace).status == 0
        wait_for(lambda: not kinds_left(), "the other object to go")
        system.rest()

        assert "KIND.GROUP" in system.cli("restore", "gate/a", "-n", namespace).stderr
        assert system.cli("restore", f"{first_kind}/a", "-n", namespace).status == 0
        assert kinds_left() == [first_kind]


def test_resuming_with_a_blank_name_lifts_nothing(system, rule):
    system.serve(rules=[rule()])
    system.cli("pause")

    assert system.cli("resume", "--budget", "").status == 2
    assert system.cli("resume", "--cluster", " ").status == 2

    assert list(system.ledger.pauses.reasons()) == ["*"]


def test_a_held_job_names_its_objects_and_its_retry_and_cancellation_are_audited(
    system, namespace, rule, plant, sweep, client
):
    names = ["a", "b", "c", "d", "e"]
    for name in names:
        plant(name)
    freeze = {"freezes": [{"from": "2020-01-01", "until": format_time(time.time() + DAY)}]}
    system.serve(rules=[rule(schedule=freeze)])
    sweep()

    [job] = client.jobs("held")
    assert [obj["name"] for obj in job["objects"]] == names
    # A table names the first three objects of a batch.
    for command in (["jobs"], ["explain", "cm/e", "-n", namespace]):
        assert f"ConfigMap {namespace}/c and 2 more" in system.cli(*command).stdout

    client.retry(job["id"], "the freeze is over")
    system.rest()
    system.cli("cancel", job["id"], "--reason", "wrong rule")

    assert audited(system, "retry") == [("portal", None, f"object.expire job {job['id']}: the freeze is over")]
    assert audited(system, "cancel") == [("cli", None, f"object.expire job {job['id']}: wrong rule")]
    assert client.job(job["id"]).status().state is State.CANCELLED
