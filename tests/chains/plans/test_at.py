"""`deadhead plan --at` shows what will have gone by a time, and writes nothing."""

import time

import pytest

from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.kube.objects import NAMESPACE
from deadhead.sandbox.garden import plant_shoot
from tests.chains.safety.objects import references

IDLE = "object.data.state == 'idle'"


def from_now(seconds):
    return format_time(time.time() + seconds)


def assert_stands(result, outcome, goes_in):
    assert result["outcome"] == outcome, result["reason"]
    assert parse_time(result["due"]) == pytest.approx(time.time() + goes_in, abs=5 * MINUTE)


def test_an_object_has_gone_once_its_time_has_come(system, rule, plant, plan_at):
    plant()
    system.policy(rules=[rule(after="7d")])

    assert_stands(plan_at("+6d")["a"], "kept", 7 * DAY)
    assert_stands(plan_at("+14d")["a"], "would-delete", 7 * DAY)
    assert_stands(plan_at(from_now(8 * DAY))["a"], "would-delete", 7 * DAY)
    assert plan_at("+14d")["a"]["due"] in system.cli("plan", "--at", "+14d").stdout


def test_a_running_clock_goes_on_and_any_other_starts_now(system, rule, plant, sweep, later, plan_at):
    plant("running")
    system.serve(rules=[rule(when=IDLE, after="7d")])
    sweep()
    later(5 * DAY)
    system.stop_workers()
    plant("new")

    results = plan_at("+3d")

    assert_stands(results["running"], "would-delete", 2 * DAY)
    assert_stands(results["new"], "kept", 7 * DAY)
    assert_stands(plan_at("+7d")["new"], "would-delete", 7 * DAY)


def test_a_rule_that_reads_the_time_starts_its_clock_when_it_comes_to_match(system, rule, plant, plan_at):
    plant()
    system.policy(rules=[rule(when=f"now > timestamp('{from_now(5 * DAY)}')", after="2d")])

    assert plan_at("+4d") == {}
    assert_stands(plan_at("+6d")["a"], "kept", 7 * DAY)
    assert_stands(plan_at("+8d")["a"], "would-delete", 7 * DAY)


@pytest.mark.parametrize(("after", "goes_in"), [("7d", 7 * DAY), ("0s", 2 * DAY)])
def test_a_warning_is_given_on_time_or_else_now(system, hooks, rule, plant, plan_at, after, goes_in):
    plant()
    system.policy(rules=[rule(when=IDLE, after=after, warnFor="2d")], notify={"routes": [hooks.route("ops")]})

    assert_stands(plan_at(from_now(goes_in - HOUR))["a"], "kept", goes_in)
    assert_stands(plan_at(from_now(goes_in + HOUR))["a"], "would-delete", goes_in)
    assert not hooks.calls


def test_a_warning_that_has_been_given_is_not_given_again(system, hooks, rule, plant, sweep, later, plan_at):
    plant()
    system.serve(rules=[rule(warnFor="2d")], notify={"routes": [hooks.route("ops")]})
    sweep()
    hooks.awaited("ops", "warned")
    later(DAY)

    assert_stands(plan_at("+25h")["a"], "would-delete", DAY)


def test_dated_keep_marks_run_out_and_a_warning_follows(system, admin, namespace, rule, plant, plan_at):
    def until(days):
        return {"deadhead.io/keep-until": from_now(days * DAY)}

    admin.annotate(admin.cluster.get(NAMESPACE, None, namespace), until(2))
    plant("covered")
    plant("marked", annotations=until(4))
    plant("forever", labels={"deadhead.io/keep": "true"})
    parent = plant("parent")
    metadata = {"namespace": namespace, "name": "child", "ownerReferences": references(parent), "annotations": until(6)}
    admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    system.policy(rules=[rule(warnFor="1d")])

    results = plan_at("+30d")

    assert_stands(results["covered"], "would-delete", 3 * DAY)
    assert_stands(results["marked"], "would-delete", 5 * DAY)
    assert_stands(results["parent"], "would-delete", 7 * DAY)
    assert results["forever"]["outcome"] == "kept"
    assert_stands(plan_at("+4d12h")["marked"], "kept", 5 * DAY)


def test_a_schedule_delays_a_deletion_and_does_not_undo_one(system, rule, plant, plan_at):
    plant("before", labels={"goes": "before"})
    plant("during", labels={"goes": "during"})
    rules = [rule(name="before", selector="goes=before", after="1d"), rule(selector="goes=during", after="3d")]
    system.policy(rules=rules, schedule={"freezes": [{"from": from_now(2 * DAY), "until": from_now(10 * DAY)}]})

    results = plan_at("+5d")

    assert_stands(results["before"], "would-delete", DAY)
    assert_stands(results["during"], "held", 10 * DAY)
    assert_stands(plan_at("+11d")["during"], "would-delete", 10 * DAY)


def test_nothing_goes_without_its_approval(system, rule, plant, plan_at):
    plant()
    system.policy(rules=[rule(after="1d", warnFor="1h", approval=True)])

    result = plan_at("+14d")["a"]

    assert result["outcome"] == "held"
    assert "deadhead approve" in result["reason"]


def test_a_shoot_goes_after_its_warning_and_its_hibernation(system, admin, namespace, plan_at):
    plant_shoot(admin, namespace, "a")
    system.policy(shoots={"namespaces": [namespace], "maxAge": "7d", "warnFor": "2d", "hibernateFor": "3d"})

    assert_stands(plan_at("+10d")["a"], "kept", 12 * DAY)
    assert_stands(plan_at("+13d")["a"], "would-delete", 12 * DAY)


def test_a_budget_is_counted_in_each_window_alone(system, rule, plant, plan_at):
    for name, group in (("a", "one"), ("b", "one"), ("c", "two")):
        plant(name, labels={"group": group})
    rules = [rule(name="one", selector="group=one", after="90m"), rule(name="two", selector="group=two", after="2d")]
    system.policy(rules=rules, budget={"objects": 1})

    results = plan_at("+3d")

    assert "lets 1 of these 2 go" in results["a"]["reason"]
    assert "budget" not in results["c"]["reason"]


def test_the_workers_then_delete_what_the_plan_has_said(system, admin, rule, plant, sweep, later, plan_at):
    objects = [
        plant("idle"),
        plant("busy", state="busy"),
        plant("short", annotations={"deadhead.io/keep-until": from_now(90 * MINUTE)}),
        plant("long", annotations={"deadhead.io/keep-until": from_now(270 * MINUTE)}),
    ]
    system.serve(rules=[rule(when=IDLE, after="2h", warnFor="1h")])
    planned = {name for name, result in plan_at("+5h").items() if result["outcome"] == "would-delete"}

    sweep()
    for _ in range(10):
        later(30 * MINUTE)

    assert {obj["metadata"]["name"] for obj in objects if not admin.get(obj)} == planned == {"idle", "short"}


def test_it_writes_nothing_not_even_to_an_empty_redis(system, proxy, rule, plant, plan_at):
    plant()
    system.policy(via=proxy, rules=[rule(when=IDLE, after="1d", warnFor="1h")])
    system.ledger.store.redis.flushall()

    assert plan_at("+2d")["a"]["outcome"] == "would-delete"
    assert system.cli("plan", "--against", system.policy_file).status == 0

    assert system.ledger.store.redis.keys() == []
    assert {call.method for call in proxy.calls} == {"GET"}


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("2020-01-01T00:00:00Z", "is in the past"),
        ("-3d", "is not a time to plan for"),
        ("14d", "such as +14d"),
        ("", "is not a time to plan for"),
        ("9999-12-31", "is not a time to plan for"),
        ("+14", "is not a duration"),
        ("+99999w", "longer than 100 years"),
    ],
)
def test_a_bad_time_is_refused(system, value, problem):
    system.policy(pods={})

    command = system.cli("plan", f"--at={value}")

    assert (command.status, command.stdout) == (2, "")
    assert problem in command.stderr
