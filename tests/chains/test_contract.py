"""What holds for every chain that deletes. A chain comes in by its sample in tests/samples."""

import re
import secrets
import time
from collections import Counter
from itertools import count

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, format_time
from deadhead.kube.objects import terminating
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP
from deadhead.sandbox.web import Reply, WebServer
from deadhead.schema.actions import ACTIONS
from tests.samples import SAMPLES, Deleting
from tests.samples.expiry import Ruled
from workers.chains import CHAINS


@pytest.fixture(params=[*(each for each in SAMPLES.values() if issubclass(each, Deleting)), Ruled])
def sample(request, system, admin, namespace):
    return request.param(system, admin, namespace)


def fates(objects, status):
    by_uid = {result.uid: result.outcome for result in status.results}
    return [by_uid.get(each["metadata"]["uid"]) for each in objects]


def test_the_plan_is_the_dry_run_and_covers_the_real_run(sample, system, plane, admin, namespace):
    objects = sample.plant()
    admin.annotate(objects[1], {KEEP: "true"})

    def told(results):
        """Without the numbers, as ages move on."""
        ours = (each for each in results if each["namespace"] == namespace and each["action"] == sample.action)
        return {each["uid"]: (each["outcome"], re.sub(r"[0-9]+m?s", "", each["reason"])) for each in ours}

    answers = []
    for mode, dry_run in (("dry-run", False), ("enforce", True)):
        system.serve(mode, **sample.sections(), budget={sample.budget: 10**6})
        status = system.settled(sample.send(dry_run=dry_run))
        assert fates(objects, status) == ["would-delete", "kept"]
        answers.append(told(status.model_dump()["results"]))
    if not ACTIONS[sample.action].request:
        answers += [told(system.cli(*each, "-o", "json").json["results"]) for each in (["plan"], ["run", "--dry-run"])]
        for obj in objects:
            about = f"{obj['kind']}/{obj['metadata']['name']}"
            [(outcome, reason)] = told(
                system.cli("explain", about, "-n", namespace, "-o", "json").json["results"]
            ).values()
            planned = answers[0][obj["metadata"]["uid"]]
            assert outcome == planned[0] and reason.startswith(planned[1])
    assert all(each == answers[0] for each in answers) and not plane.writes(namespace)

    assert fates(objects, system.settled(sample.send())) == ["deleted", "kept"]
    deleted = {each.uid for each in system.audit() if each.may_have_deleted}
    assert deleted == {uid for uid, (outcome, _) in answers[0].items() if outcome == "would-delete"}
    assert [bool(admin.get(each)) for each in objects] == [False, True]


def test_a_pause_holds_every_write_until_it_is_lifted(sample, system, plane, namespace):
    objects = sample.plant()
    system.serve(**sample.sections())
    system.cli("pause")
    event = sample.send()

    assert system.settled(event).state is State.HELD and not plane.writes(namespace)
    system.cli("resume")
    assert fates(objects, system.settled(event)) == ["deleted", "deleted"] and sample.worked(objects)


def test_a_closed_schedule_holds_every_deletion_until_it_opens(sample, system, admin):
    objects, until = sample.plant(), format_time(time.time() + HOUR)
    system.serve(**sample.sections(), schedule={"freezes": [{"from": "2020-01-01", "until": until}]})
    event = sample.send()

    assert fates(objects, status := system.settled(event)) == ["held", "held"] and until in str(status.results)
    assert not any(terminating(admin.get(each)) for each in objects)
    system.skip(HOUR + 1)
    system.rest()
    assert sample.worked(objects)


def test_the_budget_holds_what_is_past_it(sample, system, admin):
    objects = sample.plant()
    system.serve(**sample.sections(), budget={sample.budget: 1})
    event = sample.send()

    assert sorted(fates(objects, system.settled(event))) == ["deleted", "held"]
    assert sum(bool(admin.get(each)) for each in objects) == 1
    system.cli("resume", "--budget", sample.budget)
    assert system.settled(event).state is State.FINISHED and sample.worked(objects)


def stricter_policies(sample):
    sections = sample.sections()
    [(name, settings)] = sections.items()
    yield sections | {"protect": {"namespaces": [sample.namespace]}}
    yield sections | {"mode": "dry-run"}
    yield sections | {"budget": {sample.budget: 0}}
    yield {"retries": {}}  # Its section is gone.
    yield from ({name: [settings[0] | other] if name == "rules" else settings | other} for other in sample.sparing())


def test_a_policy_change_between_any_two_steps_is_obeyed(sample, system, admin):
    worker, changed_at = system.serve(**sample.sections()), set()
    for variant in range(len(list(stricter_policies(sample)))):
        for step in (each for chain in CHAINS if chain.action == sample.action for each in chain.steps[1:]):
            if step.observes:
                continue
            fresh = type(sample)(system, admin, admin.namespace(f"test-{secrets.token_hex(4)}"))
            objects, stricter = fresh.plant(), list(stricter_policies(fresh))[variant]
            admin.annotate(objects[1], {KEEP: "true"})  # So that only one job can be at the step.
            system.policy(**fresh.sections())
            worker.reload()
            arrivals = count()

            def change(name, step=step, stricter=stricter, arrivals=arrivals):
                if name == step.name and not next(arrivals):
                    system.policy(**stricter)
                    worker.reload()

            worker.before_step = change
            fresh.send()
            system.rest()

            if next(arrivals):  # Else the chain has skipped that step.
                changed_at.add(step.name)
                assert admin.get(objects[0]) and not terminating(admin.get(objects[0])), (step.name, stricter)
            system.start_afresh()
    assert changed_at


def test_what_is_stuck_is_announced_once_and_listed_until_it_is_gone(sample, system, admin):
    objects = sample.plant(finalizers=["example.com/hold"])

    def send_and_outwait():
        event = sample.send()
        system.until(event, lambda status: status.state not in (State.QUEUED, State.RUNNING))
        for _ in range(2):  # A pod is forced first.
            wait_for(lambda: all(terminating(admin.get(each)) for each in objects), "the deletions")
            system.skip(3 * HOUR)
        system.rest()
        return system.ledger.status(event)

    def listed():
        return sorted((job["state"], job["uid"]) for job in system.cli("jobs", "-o", "json").json["jobs"])

    def announced():
        return sum((Counter(call.json()["counts"]) for call in hook.calls), Counter())

    with WebServer(lambda _: Reply(200)) as hook:
        system.policy(**sample.sections(), notify={"events": False})
        system.worker(env={"DEADHEAD_WEBHOOK_URL": hook.url})
        assert fates(objects, send_and_outwait()) == ["stuck", "stuck"]

        system.serve(**sample.sections(), notify={"events": False}, retention={"audit": "1w"})
        send_and_outwait()
        assert listed() == sorted(("stuck", each["metadata"]["uid"]) for each in objects)
        assert listed() == sorted((record.state, record.place.uid) for record in system.ledger.objects.listed({}))

        for each in objects:
            admin.patch(each, {"metadata": {"finalizers": None}})
        system.skip(HOUR)
        wait_for(lambda: announced()["deleted"] >= 2, "the message"), system.rest()
    assert listed() == [] and not system.ledger.objects.counts()
    assert announced() == {"stuck": 2, "deleted": 2}
