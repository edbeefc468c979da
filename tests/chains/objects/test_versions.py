"""Each act of a person names what they saw, and is refused with the present state if that has changed."""

import pytest

from deadhead import InvalidInput, StaleVersion
from deadhead.base.times import DAY, HOUR
from deadhead.kube.objects import CONFIG_MAP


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
    assert command.status == 2
    assert "a customer is on it" in command.stderr
    body = {key: shown[key] for key in ("kind", "namespace", "name", "uid", "version")}
    http = api()
    for path, more in (("approve", {}), ("reject", {"reason": "no"}), ("postpone", {"for": "1d"})):
        reply = http.post(f"/v1/{path}", json=body | more)
        assert reply.status_code == 409
        assert "a customer is on it" in reply.text

    later(1)
    assert admin.get(obj)
    assert records()["a"]["rejection"]["by"] == "bo"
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
    later(2 * DAY)
    sweep()

    assert notice["command"].endswith(f"--version {records()['a']['version']}")
    _program, *arguments = notice["command"].split()
    assert system.cli(*arguments).status == 0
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
    person("al").resume(budget="objects", version=shown["version"])
    later(2)
    assert len(admin.names(CONFIG_MAP, namespace)) == 1  # Two went in each window, and the breaker tripped again.

    second = http.post("/v1/resume", json={"budget": "objects", "version": shown["version"]})

    assert second.status_code == 409
    assert "has tripped again" in second.text
    later(2)
    assert len(admin.names(CONFIG_MAP, namespace)) == 1

    # Without a version, the present trip is cleared. A breaker that is not tripped then keeps its count.
    person("bo").resume(budget="objects")
    later(2)
    assert system.ledger.limits.spent("objects", HOUR) == 1
    assert "is not tripped" in system.cli("resume", "--budget", "objects").stdout
    assert system.ledger.limits.spent("objects", HOUR) == 1


def test_each_pause_stands_until_it_is_itself_lifted(system, admin, rule, plant, sweep, later, person):
    obj = plant()
    system.serve(rules=[rule()])
    person("bo").pause(reason="do not resume")
    person("al").pause(reason="a look")
    person("cy").pause(duration="1h")
    sweep()
    refused = system.cli("resume")
    assert refused.status == 2
    assert "none is yours" in refused.stderr

    person("al").resume()
    later(2 * HOUR)

    for name in ("al", "cy"):
        with pytest.raises(InvalidInput, match="none is yours"):
            person(name).resume()
    [standing] = system.ledger.pauses.standing()
    assert standing.by == "bo"
    assert admin.get(obj)
    assert system.cli("resume", "--version", standing.version + 1).status == 2
    assert system.cli("resume", "--version", standing.version).status == 0
    later(2)
    assert not admin.get(obj)

    person("al").pause()
    person("bo").pause(cluster="default")
    assert system.cli("resume", "--all").status == 0
    assert not system.ledger.pauses.standing()
