"""`shoot.retire` on the direct route: it confirms and deletes a stale shoot, and takes back what it must not leave."""

import re
import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, parse_time
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.features.shoots.stages import is_hibernated
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import SHOOT, annotations
from deadhead.ledger.queue.job import State
from deadhead.sandbox.garden import REFUSAL_ANNOTATION, Gardenlet, plant_shoot, remove_shoot
from tests.harness import outcomes
from tests.proxy import status_reply


@pytest.fixture
def start(system, namespace):
    """Starts a worker. Unless the test gives a `maxAge`, every shoot in the test's namespace is stale."""

    def start(via=None, retries=None, **settings):
        system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms", **settings}, via=via, retries=retries or {})
        system.worker()

    return start


def before_the_first(method, action):
    """Make an interceptor for the proxy, which calls `action` just before the first request with this method."""
    pending = [action]

    def intercept(request):
        if request.method == method and pending:
            pending.pop()()

    return intercept


def test_a_young_shoot_waits_until_it_is_stale_and_goes_in_two_writes(system, plane, admin, namespace, start):
    start(maxAge="1h")
    system.watcher()
    with Gardenlet(admin, namespace):
        shoot = plant_shoot(admin, namespace, "dev-1", finalizers=["gardener"])
        record = wait_for(lambda: system.ledger.objects.get(shoot["metadata"]["uid"]), "its record")
        assert record.due == parse_time(shoot["metadata"]["creationTimestamp"]) + HOUR

        system.rest()
        system.skip(HOUR - 100)
        system.rest()
        assert not plane.writes(namespace)

        system.skip(100)
        wait_for(lambda: system.ledger.totals.outcomes().get(("shoot.retire", "deleted")), "the job to finish")

    assert not admin.get(shoot)
    assert not system.ledger.objects.counts()
    assert plane.writes(namespace) == [("patch", "shoots", "dev-1", 200), ("delete", "shoots", "dev-1", 200)]


def test_a_sweep_keeps_what_is_protected_or_out_of_scope(system, admin, namespace, start):
    plant_shoot(admin, namespace, "stale")
    plant_shoot(admin, namespace, "labelled", labels={"owner.do-not-delete": "true"})
    plant_shoot(admin, namespace, "annotated", annotations={KEEP: "true"})
    elsewhere = plant_shoot(admin, admin.namespace(f"{namespace}-b"), "elsewhere")
    start()

    assert outcomes(system.do("shoot.retire")) == {"stale": "deleted", "labelled": "kept", "annotated": "kept"}
    assert outcomes(system.do("shoot.retire", namespace=f"{namespace}-b", name="elsewhere")) == {"elsewhere": "kept"}
    assert admin.names(SHOOT, namespace) == ["annotated", "labelled"]
    assert admin.get(elsewhere) == elsewhere


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_a_recreated_shoot_is_left_alone(system, admin, namespace, proxy, start, method):
    shoot = plant_shoot(admin, namespace, "dev-1")
    recreated = []

    def recreate():
        remove_shoot(admin, shoot)
        recreated.append(plant_shoot(admin, namespace, "dev-1"))

    proxy.intercept = before_the_first(method, recreate)
    start(via=proxy)

    by_name = system.do("shoot.retire", namespace=namespace, name="dev-1")

    assert outcomes(by_name) == {"dev-1": "replaced"}
    assert [admin.get(shoot)] == recreated
    by_old_uid = system.do("shoot.retire", namespace=namespace, name="dev-1", uid=shoot["metadata"]["uid"])
    assert outcomes(by_old_uid) == {"dev-1": "replaced"}


def test_a_status_change_before_the_deletion_costs_no_attempt_and_no_budget(system, admin, namespace, proxy, start):
    shoot = plant_shoot(admin, namespace, "dev-1")
    proxy.intercept = before_the_first("DELETE", lambda: admin.set_status(shoot, {"lastOperation": {"progress": 50}}))
    start(via=proxy, retries={"shoot.delete": {"attempts": 1}})

    assert outcomes(system.do("shoot.retire", namespace=namespace, name="dev-1")) == {"dev-1": "deleted"}
    assert system.ledger.limits.spent("shoots", HOUR) == 1


def test_a_shoot_protected_meanwhile_loses_our_confirmation(system, admin, namespace, proxy, start):
    shoot = plant_shoot(admin, namespace, "dev-1")
    proxy.intercept = before_the_first("DELETE", lambda: admin.annotate(shoot, {KEEP: "true"}))
    start(via=proxy)

    assert outcomes(system.do("shoot.retire", namespace=namespace, name="dev-1")) == {"dev-1": "kept"}
    assert annotations(admin.get(shoot)) == {KEEP: "true"}
    assert system.ledger.limits.spent("shoots", HOUR) == 0


def test_a_refusal_is_shown_ends_the_retries_and_withdraws_only_our_confirmation(
    system, plane, admin, namespace, start
):
    confirmed_by_us = plant_shoot(admin, namespace, "ours", annotations={REFUSAL_ANNOTATION: "the seed is full"})
    confirmed_by_others = plant_shoot(
        admin, namespace, "theirs", annotations={REFUSAL_ANNOTATION: "the seed is full", CONFIRMATION: "1"}
    )
    start()

    status = system.do("shoot.retire")

    assert [result.outcome for result in status.results] == ["failed", "failed"]
    assert all("the seed is full" in result.reason for result in status.results)
    assert annotations(admin.get(confirmed_by_us)) == annotations(confirmed_by_us)
    assert admin.get(confirmed_by_others) == confirmed_by_others
    writes = [(verb, resource, code) for verb, resource, name, code in plane.writes(namespace) if name == "ours"]
    assert writes == [("patch", "shoots", 200), ("delete", "shoots", 403), ("patch", "shoots", 200)]
    assert system.ledger.limits.spent("shoots", HOUR) == 0


def test_used_up_attempts_park_the_job_and_withdraw_the_confirmation(system, admin, namespace, proxy, start):
    shoot = plant_shoot(admin, namespace, "dev-1")
    proxy.intercept = lambda request: status_reply(503) if request.method == "DELETE" else None
    start(via=proxy, retries={"shoot.delete": {"attempts": 2, "backoff": "100ms"}})

    status = system.do("shoot.retire", namespace=namespace, name="dev-1")

    assert (status.state, outcomes(status)) == (State.PARKED, {"dev-1": "failed"})
    assert "503" in status.results[0].reason
    assert not annotations(admin.get(shoot))


def test_dual_approval_is_held_until_the_second_person_deletes(system, admin, namespace, start):
    shoot = plant_shoot(
        admin, namespace, "dev-1", annotations={REFUSAL_ANNOTATION: "another subject must perform the deletion"}
    )
    start()
    system.watcher()

    event = system.send("shoot.retire", namespace=namespace, name="dev-1")

    [held] = system.settled(event).results
    assert held.outcome == "held"
    assert f"kubectl delete shoot dev-1 -n {namespace}" in held.reason
    assert annotations(admin.get(shoot))[CONFIRMATION] == "true"
    remove_shoot(admin, shoot)
    system.until(event, lambda status: status.state is State.FINISHED)


def test_a_shoot_that_hangs_is_deleting_then_stuck_and_keeps_its_finalizer(system, admin, namespace, start):
    shoot = plant_shoot(admin, namespace, "dev-1", finalizers=["gardener"])
    admin.set_status(shoot, {"lastOperation": {"type": "Delete", "state": "Processing", "progress": 40}})
    start(stuckAfter="1h")

    event = system.send("shoot.retire", namespace=namespace, name="dev-1")

    system.until(event, lambda status: outcomes(status) == {"dev-1": "deleting"})
    system.skip(HOUR + 100)
    [stuck] = system.settled(event).results
    assert stuck.outcome == "stuck"
    assert "finalizers: gardener; last operation Delete Processing 40%" in stuck.reason
    assert admin.get(shoot)["metadata"]["finalizers"] == ["gardener"]


def test_a_shoot_keeps_its_time_after_a_refused_early_retirement(system, admin, namespace, start, later):
    young = plant_shoot(admin, namespace, "young")
    uid = young["metadata"]["uid"]
    start(maxAge="24h")

    status = system.do("shoot.retire", namespace=namespace, name="young", uid=uid, params={"now": True})

    assert status.state.ended
    assert system.ledger.objects.get(uid).state == "scheduled"
    later(25 * 3600)
    wait_for(lambda: not admin.get(young), "the shoot to go at its own time")


@pytest.mark.parametrize(("allowed", "outcome"), [(True, "deleted"), (False, "kept")])
def test_a_sender_retires_a_shoot_early_only_where_the_policy_allows(system, admin, namespace, start, allowed, outcome):
    young = plant_shoot(admin, namespace, "young")
    never_retired = [
        plant_shoot(admin, namespace, "labelled", labels={"owner.do-not-delete": "true"}),
        plant_shoot(admin, namespace, "annotated", annotations={KEEP: "true"}),
        plant_shoot(admin, admin.namespace(f"{namespace}-b"), "elsewhere"),
    ]
    start(maxAge="24h", allowEarly=allowed, warnFor="1h")

    def retire_now(shoot, **fields):
        address = {field: shoot["metadata"][field] for field in ("namespace", "name", "uid")}
        return system.do("shoot.retire", params={"now": True}, **(address | fields))

    assert "uid: is required" in retire_now(young, uid=None).errors[0]
    assert outcomes(retire_now(young, uid="another")) == {"young": "replaced"}
    assert outcomes(retire_now(young)) == {"young": outcome}
    assert admin.get(young) == (None if allowed else young)
    for shoot in never_retired:
        assert retire_now(shoot).results[0].outcome == "kept"
        assert admin.get(shoot) == shoot


def test_a_list_that_fails_starts_nothing(system, plane, admin, namespace, proxy, start):
    plant_shoot(admin, namespace, "dev-1")
    proxy.intercept = lambda request: status_reply(500) if request.path.endswith("/shoots") else None
    start(via=proxy, retries={"shoot.check": {"attempts": 1}})

    status = system.do("shoot.retire")

    assert "answered 500" in status.errors[0]
    assert not status.results
    assert not plane.writes(namespace)


def test_the_plan_says_what_comes_before_a_deletion_and_when(system, admin, namespace):
    for number in range(3):
        plant_shoot(admin, namespace, f"dev-{number}")
    shoots = {"namespaces": [namespace], "maxAge": "1ms"}

    def reasons(**sections):
        """Return the reasons that a plan, a dry run and an explanation give for the first shoot."""
        system.serve(**sections)
        commands = (["plan"], ["run", "--dry-run"], ["explain", "shoot/dev-0", "-n", namespace])
        results = [system.cli(*command, "-o", "json").json["results"][0] for command in commands]
        assert {result["outcome"] for result in results} == {"would-delete"}
        return [result["reason"] for result in results]

    for reason in reasons(shoots=shoots):
        assert ";" not in reason, "nothing comes before this deletion"

    for reason in reasons(shoots=shoots | {"approval": True}):
        assert f"first it waits for `deadhead approve dev-0 -n {namespace}`" in reason

    for reason in reasons(shoots=shoots | {"warnFor": "1d", "hibernateFor": "2d"}):
        deletion = re.search(r"first it is warned, and hibernated at \S+; to be deleted at (\S+)", reason)[1]
        assert parse_time(deletion) == pytest.approx(time.time() + 3 * DAY, abs=300)

    # An explanation is about one shoot, so it does not count the others against the budget.
    of_the_plan, of_the_dry_run, _ = reasons(shoots=shoots, budget={"shoots": 2})
    for reason in (of_the_plan, of_the_dry_run):
        assert "the shoots budget lets 2 of these 3 go in 1h" in reason


def test_a_pause_during_the_deletions_backoff_withdraws_the_confirmation(system, admin, namespace, proxy, start):
    shoot = plant_shoot(admin, namespace, "dev-1")
    proxy.intercept = lambda request: status_reply(503) if request.method == "DELETE" else None
    start(via=proxy, retries={"shoot.delete": {"backoff": "1h"}})
    event = system.send("shoot.retire", namespace=namespace, name="dev-1")
    system.until(event, lambda status: status.state is State.RETRYING)
    assert CONFIRMATION in annotations(admin.get(shoot))

    system.cli("pause")

    assert outcomes(system.settled(event)) == {"dev-1": "held"}
    assert not annotations(admin.get(shoot))
    proxy.intercept = lambda _: None
    system.cli("resume")
    assert outcomes(system.settled(event)) == {"dev-1": "deleted"}


@pytest.mark.parametrize("change", ["no section", "another cluster", "another namespace"])
def test_a_shoot_that_the_policy_no_longer_covers_loses_our_marks_and_wakes(system, admin, namespace, start, change):
    shoot = plant_shoot(admin, namespace, "dev-1")
    start(hibernateFor="2d")
    system.do("shoot.retire", namespace=namespace, name="dev-1")
    assert is_hibernated(admin.get(shoot))
    shoots = {"namespaces": [namespace], "maxAge": "1ms"}
    policies = {
        "no section": {"pods": {}},
        "another cluster": {"clusters": {"default": {}, "other": {}}, "shoots": shoots | {"cluster": "other"}},
        "another namespace": {"shoots": shoots | {"namespaces": ["garden-other"]}},
    }

    system.serve(**policies[change])
    system.rest()

    assert not is_hibernated(admin.get(shoot))
    assert not annotations(admin.get(shoot))
    assert [job.summary.outcome for job in system.ledger.jobs.in_states(*State) if not job.first_step] == ["kept"]
