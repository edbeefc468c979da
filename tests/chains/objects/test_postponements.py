"""A postponement says what it has moved, and cancelling it takes back that postponement and nothing else."""

import time

import pytest

from deadhead import Transient
from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import annotations


def test_a_postponement_says_what_it_has_moved_and_can_be_cancelled(
    system, admin, namespace, rule, plant, sweep, later, client, records
):
    obj = plant()
    system.serve(rules=[rule(after="5d")])
    sweep()
    due_by_rule = records()["a"]["due"]

    def postpone(*flags):
        return system.cli("postpone", "cm/a", "-n", namespace, *flags, "-o", "json")

    def reason_of(command):
        return command.json["results"][0]["reason"]

    assert f"that changes nothing, as it goes at {due_by_rule}" in reason_of(postpone("--for", "3d"))
    assert postpone("--cancel").status == 0

    until = format_time(time.time() + 9 * DAY)
    assert f"it was to go at {due_by_rule}, and now goes at {until}" in reason_of(postpone("--until", until))
    later(2)
    shown = records()["a"]
    assert shown["due"] == shown["postponement"]["until"] == until

    assert postpone("--cancel", "--version", shown["version"] - 1).status == 2
    cancelled = postpone("--cancel", "--version", shown["version"])
    assert f"it was to go at {until}, and now goes at {due_by_rule}" in reason_of(cancelled)
    later(2)
    assert KEEP_UNTIL not in annotations(admin.get(obj))
    assert (records()["a"]["due"], records()["a"]["postponement"]) == (due_by_rule, None)
    assert "no postponement" in client.postpone("cm", "a", cancel=True, namespace=namespace).wait().results[0].reason


@pytest.mark.parametrize(
    "flags", [(), ("--for", "1d", "--cancel"), ("--until", "2020-01-01"), ("--until", "2099-01-01"), ("--until", "x")]
)
def test_a_postponement_that_makes_no_sense_is_refused(system, admin, namespace, plant, flags):
    obj = plant()
    system.serve()
    assert system.cli("postpone", "cm/a", "-n", namespace, *flags).status == 2
    assert not annotations(admin.get(obj))


def test_cancelling_leaves_or_brings_back_a_mark_that_was_written_by_hand(system, admin, namespace, plant, client):
    mark = format_time(time.time() + DAY)
    obj = plant(annotations={KEEP_UNTIL: mark})
    system.serve()

    def cancel():
        return client.postpone("cm", "a", cancel=True, namespace=namespace).wait().results[0]

    refused = cancel()
    assert refused.outcome == "failed"
    assert "written by hand" in refused.reason

    client.postpone("cm", "a", "5d", namespace=namespace).wait()
    assert cancel().outcome == "done"
    assert annotations(admin.get(obj))[KEEP_UNTIL] == mark
    assert cancel().outcome == "failed"
    assert annotations(admin.get(obj))[KEEP_UNTIL] == mark


def test_cancelling_takes_back_only_the_last_postponement(
    system, admin, namespace, rule, plant, sweep, later, person, records
):
    obj = plant()
    system.serve(rules=[rule(after="1h")])
    sweep()
    person("al").postpone("cm", "a", "3d", namespace=namespace).wait()
    later(2 * HOUR)
    person("bo").postpone("cm", "a", "9d", namespace=namespace).wait()

    person("bo").postpone("cm", "a", cancel=True, namespace=namespace).wait()
    later(MINUTE)

    assert admin.get(obj)
    assert records()["a"]["postponement"]["by"] == "al"
    person("al").postpone("cm", "a", cancel=True, namespace=namespace).wait()
    later(MINUTE)
    assert not admin.get(obj)


def test_a_cancellation_that_runs_twice_leaves_the_postponement_before_it(
    system, admin, namespace, plant, person, monkeypatch
):
    obj = plant()
    system.serve()
    person("al").postpone("cm", "a", "3d", namespace=namespace).wait()
    first = annotations(admin.get(obj))[KEEP_UNTIL]
    person("bo").postpone("cm", "a", "9d", namespace=namespace).wait()

    def fail_once(*_):
        monkeypatch.undo()
        raise Transient("the cluster went away after the write")

    # The step calls this after its write, so the retry finds the cancellation already made.
    monkeypatch.setattr("workers.chains.owners._inspect_what_would_take_it", fail_once)
    [result] = person("bo").postpone("cm", "a", cancel=True, namespace=namespace).wait().results

    assert annotations(admin.get(obj))[KEEP_UNTIL] == first
    assert f"now kept until {first}" in result.reason


def test_a_cancelled_postponement_does_not_skip_the_warning(
    system, admin, namespace, hooks, rule, plant, sweep, later, client, records
):
    obj = plant()
    system.serve(rules=[rule(warnFor="2h")], notify={"routes": [hooks.route("ops")]})
    sweep()
    hooks.awaited("ops", "warned")
    client.postpone("cm", "a", "9d", namespace=namespace).wait()
    later(DAY)

    client.postpone("cm", "a", cancel=True, namespace=namespace).wait()

    hooks.awaited("ops", "warned", count=2)
    later(2)
    assert admin.get(obj)
    assert parse_time(records()["a"]["due"]) == pytest.approx(time.time() + 2 * HOUR, abs=MINUTE)
