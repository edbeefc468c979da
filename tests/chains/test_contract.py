"""Specifies what holds for every chain that deletes. Each test runs for each `Deleting` sample in tests/samples."""

import re
import secrets
import threading
import time
from collections import Counter

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, format_time
from deadhead.kube.mark_keys import JANITOR_EXPIRES, JANITOR_TTL, KEEP
from deadhead.kube.objects import terminating
from deadhead.ledger.queue.job import State
from deadhead.sandbox.web import Reply, WebServer
from deadhead.schema.actions import ACTIONS
from tests.samples import SAMPLES, Deleting
from tests.samples.expiry import Ruled
from workers.chains import CHAINS

DELETING_SAMPLES = [sample for sample in SAMPLES.values() if issubclass(sample, Deleting)]
AMPLE_BUDGET = 10**6
"""Plans and sweeps also find the objects that other tests have left, and those must not spend the budget."""


@pytest.fixture(params=[*DELETING_SAMPLES, Ruled])
def sample(request, system, admin, namespace):
    return request.param(system, admin, namespace)


def uid_of(obj):
    return obj["metadata"]["uid"]


def outcomes_of(objects, status):
    """Return each object's outcome in the status, in the order of the objects."""
    outcome_by_uid = {result.uid: result.outcome for result in status.results}
    return [outcome_by_uid.get(uid_of(obj)) for obj in objects]


def answers_in(results, sample):
    """Return the outcome and the reason for each of the sample's objects, by UID. Ages move on, and are left out."""
    return {
        result["uid"]: (result["outcome"], re.sub(r"[0-9]+m?s", "", result["reason"]))
        for result in results
        if sample.has_planted(result) and result["action"] == sample.action
    }


def answers_of_command(sample, *arguments):
    command = sample.system.cli(*arguments, "-o", "json")
    return answers_in(command.json["results"], sample)


def test_the_plan_is_the_dry_run_and_covers_the_real_run(sample, system, plane, admin, namespace):
    objects = sample.plant()
    doomed, marked = objects
    admin.annotate(marked, {KEEP: "true"})

    def answers_of_a_job(mode, dry_run):
        system.serve(mode, **sample.sections(), budget={sample.budget: AMPLE_BUDGET})
        status = system.settled(sample.send(dry_run=dry_run))
        assert outcomes_of(objects, status) == ["would-delete", "kept"]
        return answers_in(status.model_dump()["results"], sample)

    # A policy in dry run and a sender's dry run give the same answers.
    planned = answers_of_a_job("dry-run", dry_run=False)
    assert answers_of_a_job("enforce", dry_run=True) == planned

    # So do the commands, unless only a request can say what should go.
    if not ACTIONS[sample.action].request:
        assert answers_of_command(sample, "plan") == planned
        assert answers_of_command(sample, "run", "--dry-run") == planned
        for obj in objects:
            explained = answers_of_command(
                sample, "explain", f"{obj['kind']}/{obj['metadata']['name']}", "-n", namespace
            )
            [(outcome, reason)] = explained.values()
            planned_outcome, planned_reason = planned[uid_of(obj)]
            assert outcome == planned_outcome
            assert reason.startswith(planned_reason)
    assert not sample.writes(plane)

    # The real run deletes what was planned, and nothing else.
    assert outcomes_of(objects, system.settled(sample.send())) == ["deleted", "kept"]
    deleted_uids = {record.uid for record in system.audit() if record.may_have_deleted}
    assert deleted_uids == {uid for uid, (outcome, _reason) in planned.items() if outcome == "would-delete"}
    assert not admin.get(doomed)
    assert admin.get(marked)


def test_a_pause_holds_every_write_until_it_is_lifted(sample, system, plane):
    objects = sample.plant()
    system.serve(**sample.sections())
    system.cli("pause")

    event = sample.send()
    assert system.settled(event).state is State.HELD
    assert not sample.writes(plane)

    system.cli("resume")
    assert outcomes_of(objects, system.settled(event)) == ["deleted", "deleted"]
    assert sample.worked(objects)


def test_a_closed_schedule_holds_every_deletion_until_it_opens(sample, system, admin):
    objects = sample.plant()
    freeze_ends = format_time(time.time() + HOUR)
    system.serve(**sample.sections(), schedule={"freezes": [{"from": "2020-01-01", "until": freeze_ends}]})

    status = system.settled(sample.send())
    assert outcomes_of(objects, status) == ["held", "held"]
    assert freeze_ends in str(status.results)
    assert not any(terminating(admin.get(obj)) for obj in objects)

    system.skip(HOUR + 1)
    system.rest()
    assert sample.worked(objects)


def test_the_budget_holds_what_is_past_it_until_a_person_resumes(sample, system, admin):
    objects = sample.plant()
    system.serve(**sample.sections(), budget={sample.budget: 1})

    event = sample.send()
    assert sorted(outcomes_of(objects, system.settled(event))) == ["deleted", "held"]
    assert len([obj for obj in objects if admin.get(obj)]) == 1

    system.cli("resume", "--budget", sample.budget)
    assert system.settled(event).state is State.FINISHED
    assert sample.worked(objects)


def stricter_policies(sample):
    """Return the variants of the sample's policy under which its objects must stay."""
    sections = sample.sections()
    policies = [
        sections | {"mode": "dry-run"},
        sections | {"budget": {sample.budget: 0}},
        {"retries": {}},  # The sample's section is gone.
    ]
    if sample.namespaced:
        policies.append(sections | {"protect": {"namespaces": [sample.namespace]}})
    [(section, settings)] = sections.items()
    for sparing_settings in sample.sparing():
        if section == "rules":
            [rule] = settings
            policies.append({section: [rule | sparing_settings]})
        else:
            policies.append({section: settings | sparing_settings})
    return policies


def run_with_a_new_policy_before(step_name, sample, new_policy, worker):
    """Run the sample's job, and switch the policy just before that step. Return False if the chain skips the step."""
    system = sample.system
    system.policy(**sample.sections())
    worker.reload()
    has_switched = threading.Event()

    def switch_policy_once(name):
        if name == step_name and not has_switched.is_set():
            has_switched.set()
            system.policy(**new_policy)
            worker.reload()

    worker.before_step = switch_policy_once
    sample.send()
    system.rest()
    return has_switched.is_set()


def test_an_object_whose_ttl_is_forever_stays(sample, system, admin):
    system.serve(**sample.sections())
    objects = sample.plant()
    for obj in objects:
        admin.annotate(obj, {JANITOR_TTL: "forever", JANITOR_EXPIRES: None})

    sample.send()
    system.rest()

    survivors = [admin.get(obj) for obj in objects]
    assert all(survivor and not terminating(survivor) for survivor in survivors)


def test_a_policy_change_between_any_two_steps_is_obeyed(sample, system, admin):
    worker = system.serve(**sample.sections())
    [chain] = [chain for chain in CHAINS if chain.action == sample.action]
    # A step that only observes comes after the deletion, which no policy can take back.
    later_step_names = [step.name for step in chain.steps[1:] if not step.only_observes]
    has_tried_a_change = False

    for variant in range(len(stricter_policies(sample))):
        for step_name in later_step_names:
            fresh_sample = type(sample)(system, admin, admin.namespace(f"test-{secrets.token_hex(4)}"))
            doomed, marked = fresh_sample.plant()
            admin.annotate(marked, {KEEP: "true"})  # With one object to delete, only one job can reach the step.
            stricter_policy = stricter_policies(fresh_sample)[variant]

            if run_with_a_new_policy_before(step_name, fresh_sample, stricter_policy, worker):
                has_tried_a_change = True
                survivor = admin.get(doomed)
                assert survivor, (step_name, stricter_policy)
                assert not terminating(survivor), (step_name, stricter_policy)
            system.start_afresh()
    assert has_tried_a_change


def test_what_is_stuck_is_announced_once_and_listed_until_it_is_gone(sample, system, admin):
    objects = sample.plant(finalizers=["example.com/hold"])

    def send_and_let_the_time_limit_pass():
        event = sample.send()
        system.until(event, lambda status: status.state not in (State.QUEUED, State.RUNNING))
        for _ in range(2):  # A pod is forced after its first time limit, and is stuck only after that.
            wait_for(lambda: all(terminating(admin.get(obj)) for obj in objects), "the deletions")
            system.skip(3 * HOUR)
        system.rest()
        return system.ledger.status(event)

    def listed_jobs():
        return sorted((job["state"], job["uid"]) for job in system.cli("jobs", "-o", "json").json["jobs"])

    def announced_counts():
        return sum((Counter(call.json()["counts"]) for call in webhook.calls), Counter())

    with WebServer(lambda _: Reply(200)) as webhook:
        system.policy(**sample.sections(), notify={"events": False})
        system.worker(env={"DEADHEAD_WEBHOOK_URL": webhook.url})
        assert outcomes_of(objects, send_and_let_the_time_limit_pass()) == ["stuck", "stuck"]

        # After a restart under another policy, and another event, each object still has one job and one record.
        system.serve(**sample.sections(), notify={"events": False}, retention={"audit": "1w"})
        send_and_let_the_time_limit_pass()
        all_stuck = sorted(("stuck", uid_of(obj)) for obj in objects)
        assert listed_jobs() == all_stuck
        assert sorted((record.state, record.place.uid) for record in system.ledger.objects.listed({})) == all_stuck

        # The objects go at last.
        for obj in objects:
            admin.patch(obj, {"metadata": {"finalizers": None}})
        system.skip(HOUR)
        wait_for(lambda: announced_counts()["deleted"] >= 2, "the message about the deletions")
        system.rest()

    assert listed_jobs() == []
    assert not system.ledger.objects.counts()
    assert announced_counts() == {"stuck": 2, "deleted": 2}
