"""Each act of a person names what they saw, and is refused with the present state if that has changed."""

import time

import pytest

from deadhead import InvalidInput, StaleVersion, Transient
from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.kube.objects import CONFIG_MAP, annotations
from deadhead.safety.marks import KEEP_UNTIL


def test_an_approval_of_what_has_been_rejected_since_is_refused(
    system, admin, namespace, rule, plant, sweep, later, person, api, records
):
    obj = plant()
    system.serve(rules=[rule(approval=True)])
    sweep()
    shown = records()["a"]
    person("bo").reject("cm", "a", "a customer is on it", namespace=namespace, version=shown["version"])

    with pytest.raises(StaleVersion, match=r"now rejected.*a customer is on it"):
        person("al").approve("cm", "a", namespace=namespace, version=shown["version"])
    command = system.cli("approve", "cm/a", "-n", namespace, "--version", shown["version"])
    assert command.status == 2 and "a customer is on it" in command.stderr
    body = {key: shown[key] for key in ("kind", "namespace", "name", "uid", "version")}
    http = api()
    for path, more in (("approve", {}), ("reject", {"reason": "no"}), ("postpone", {"for": "1d"})):
        reply = http.post(f"/v1/{path}", json=body | more)
        assert reply.status_code == 409 and "a customer is on it" in reply.text

    later(1)
    assert admin.get(obj) and records()["a"]["rejection"]["by"] == "bo"
    assert http.post("/v1/approve", json=body | {"version": records()["a"]["version"]}).status_code == 200
    later(2)
    assert not admin.get(obj)


def test_a_version_outlasts_sweeps_and_time_and_the_announced_command_has_it(
    system, admin, hooks, rule, plant, sweep, later, records
):
    obj = plant()
    system.serve(rules=[rule(approval=True)], notify={"routes": [hooks.route("ops")]})
    sweep()
    [notice] = hooks.awaited("ops", "approval")
    later(2 * DAY), sweep()

    assert notice["command"].endswith(f"--version {records()['a']['version']}")
    assert system.cli(*notice["command"].split()[1:]).status == 0
    later(2)
    assert not admin.get(obj)


def test_clearing_a_breaker_is_for_the_trip_that_was_shown(
    system, admin, namespace, rule, plant, sweep, later, person, api
):
    for name in "abcde":
        plant(name)
    system.serve(rules=[rule()], budget={"objects": 2})
    sweep()
    http = api()
    [shown] = http.get("/v1/holds").json()["holds"]
    person("al").resume(budget="objects", version=shown["version"]), later(2)
    assert len(admin.names(CONFIG_MAP, namespace)) == 1

    second = http.post("/v1/resume", json={"budget": "objects", "version": shown["version"]})

    assert second.status_code == 409 and "has tripped again" in second.text
    later(2)
    assert len(admin.names(CONFIG_MAP, namespace)) == 1
    person("bo").resume(budget="objects"), later(2)
    assert system.ledger.limits.spent("objects", HOUR) == 1
    assert "is not tripped" in system.cli("resume", "--budget", "objects").stdout
    assert system.ledger.limits.spent("objects", HOUR) == 1


def test_each_pause_stands_until_it_is_itself_lifted(system, admin, rule, plant, sweep, later, person):
    obj = plant()
    system.serve(rules=[rule()])
    person("bo").pause(reason="do not resume"), person("al").pause(reason="a look"), person("cy").pause(duration="1h")
    sweep()
    assert (unsure := system.cli("resume")).status == 2 and "none is yours" in unsure.stderr

    person("al").resume(), later(2 * HOUR)

    for name in ("al", "cy"):
        with pytest.raises(InvalidInput, match="none is yours"):
            person(name).resume()
    [standing] = system.ledger.pauses.standing()
    assert standing.by == "bo" and admin.get(obj)
    assert system.cli("resume", "--version", standing.version + 1).status == 2
    assert system.cli("resume", "--version", standing.version).status == 0
    later(2)
    assert not admin.get(obj)
    person("al").pause(), person("bo").pause(cluster="default")
    assert system.cli("resume", "--all").status == 0 and not system.ledger.pauses.standing()


def test_a_postponement_says_what_it_has_moved_and_can_be_cancelled(
    system, admin, namespace, rule, plant, sweep, later, client, records
):
    obj = plant()
    system.serve(rules=[rule(after="5d")])
    sweep()
    was = records()["a"]["due"]

    def postpone(*flags):
        return system.cli("postpone", "cm/a", "-n", namespace, *flags, "-o", "json")

    assert f"that moves nothing, as it goes at {was}" in postpone("--for", "3d").json["results"][0]["reason"]
    assert postpone("--cancel").status == 0
    until = format_time(time.time() + 9 * DAY)
    assert f"it was to go at {was}, and now goes at {until}" in postpone("--until", until).json["results"][0]["reason"]
    later(2)
    shown = records()["a"]
    assert shown["due"] == shown["postponement"]["until"] == until

    assert postpone("--cancel", "--version", shown["version"] - 1).status == 2
    answer = postpone("--cancel", "--version", shown["version"]).json["results"][0]
    assert f"it was to go at {until}, and now goes at {was}" in answer["reason"]
    later(2)
    assert KEEP_UNTIL not in annotations(admin.get(obj))
    assert (records()["a"]["due"], records()["a"]["postponement"]) == (was, None)
    assert "no postponement" in client.postpone("cm", "a", cancel=True, namespace=namespace).wait().results[0].reason


@pytest.mark.parametrize(
    "flags", [(), ("--for", "1d", "--cancel"), ("--until", "2020-01-01"), ("--until", "2099-01-01"), ("--until", "x")]
)
def test_a_postponement_that_makes_no_sense_is_refused(system, admin, namespace, plant, flags):
    obj = plant()
    system.serve()
    assert system.cli("postpone", "cm/a", "-n", namespace, *flags).status == 2 and not annotations(admin.get(obj))


def test_cancelling_leaves_or_brings_back_a_mark_that_was_written_by_hand(system, admin, namespace, plant, client):
    mark = format_time(time.time() + DAY)
    obj = plant(annotations={KEEP_UNTIL: mark})
    system.serve()

    def cancel():
        return client.postpone("cm", "a", cancel=True, namespace=namespace).wait().results[0]

    assert (refused := cancel()).outcome == "failed" and "written by hand" in refused.reason
    client.postpone("cm", "a", "5d", namespace=namespace).wait()
    assert cancel().outcome == "done" and annotations(admin.get(obj))[KEEP_UNTIL] == mark
    assert cancel().outcome == "failed" and annotations(admin.get(obj))[KEEP_UNTIL] == mark


def test_cancelling_takes_back_only_the_last_postponement(
    system, admin, namespace, rule, plant, sweep, later, person, records
):
    obj = plant()
    system.serve(rules=[rule(after="1h")])
    sweep()
    person("al").postpone("cm", "a", "3d", namespace=namespace).wait(), later(2 * HOUR)
    person("bo").postpone("cm", "a", "9d", namespace=namespace).wait()

    person("bo").postpone("cm", "a", cancel=True, namespace=namespace).wait(), later(MINUTE)

    assert admin.get(obj) and records()["a"]["postponement"]["by"] == "al"
    person("al").postpone("cm", "a", cancel=True, namespace=namespace).wait(), later(MINUTE)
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

    monkeypatch.setattr("workers.chains.owners._inspect_what_would_take_it", fail_once)
    [result] = person("bo").postpone("cm", "a", cancel=True, namespace=namespace).wait().results

    assert annotations(admin.get(obj))[KEEP_UNTIL] == first and f"now kept until {first}" in result.reason


def test_a_cancelled_postponement_does_not_skip_the_warning(
    system, admin, namespace, hooks, rule, plant, sweep, later, client, records
):
    obj = plant()
    system.serve(rules=[rule(warnFor="2h")], notify={"routes": [hooks.route("ops")]})
    sweep(), hooks.awaited("ops", "warned")
    client.postpone("cm", "a", "9d", namespace=namespace).wait(), later(DAY)

    client.postpone("cm", "a", cancel=True, namespace=namespace).wait()

    hooks.awaited("ops", "warned", 2), later(2)
    assert admin.get(obj) and parse_time(records()["a"]["due"]) == pytest.approx(time.time() + 2 * HOUR, abs=MINUTE)
