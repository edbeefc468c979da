"""A warning stands for its full time once it is delivered, whatever happens to the object or the policy."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, MINUTE
from deadhead.kube.objects import SHOOT
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from tests.chains.safety.objects import by_name
from tests.harness import outcomes
from tests.receivers import OWNERS

CAREFUL = {"labels": {"careful": "yes"}}


@pytest.mark.parametrize("change", ["relabelled", "shortened", "dropped"])
def test_a_time_that_was_announced_is_not_brought_forward(system, admin, rule, plant, sweep, later, change):
    obj = plant(**CAREFUL)
    hasty = rule(name="hasty", selector="!careful")
    system.serve(rules=[rule(selector="careful", warnFor="1d"), hasty])
    sweep()
    later(HOUR)

    if change == "relabelled":
        admin.patch(obj, {"metadata": {"labels": {"careful": None}}})
    elif change == "shortened":
        system.serve(rules=[rule(selector="careful", warnFor="1s"), hasty])
    else:
        system.serve(rules=[rule(selector="careful", warnFor="0s"), hasty])
    control = plant("control")
    sweep()
    later(22 * HOUR)
    sweep()

    assert admin.get(obj)
    assert not admin.get(control)
    later(HOUR + MINUTE)
    assert not admin.get(obj)


def test_a_shoots_announced_time_is_not_brought_forward(system, admin, namespace, stale_shoots, later):
    plant_shoot(admin, namespace, "warned")
    system.serve(shoots=stale_shoots | {"warnFor": "1d"})
    system.do("shoot.retire")
    plant_shoot(admin, namespace, "control")
    system.serve(shoots=stale_shoots)

    system.do("shoot.retire")
    later(23 * HOUR)

    assert admin.names(SHOOT, namespace) == ["warned"]
    later(HOUR + MINUTE)
    assert not admin.names(SHOOT, namespace)


def test_an_announced_time_outlasts_the_objects_annotations(system, admin, namespace, rule, plant, sweep, later):
    warned = plant("warned", labels={"careful": "yes"})
    system.serve(rules=[rule(selector="careful", warnFor="1d"), rule(name="hasty", selector="!careful")])
    sweep()
    later(HOUR)

    # As `kubectl replace` would, this drops every label and annotation.
    bare = {"metadata": {"namespace": namespace, "name": "warned"}}
    admin.transport.request("PUT", admin.resource_of(warned).path_of(warned), body=bare)
    plant("control")

    assert outcomes(sweep()) == {"warned": "kept", "control": "deleted"}
    later(24 * HOUR)
    assert not admin.get(warned)


def test_an_object_with_no_owner_waits_until_a_route_has_its_warning(system, admin, hooks, rule, plant, sweep, later):
    ownerless = plant("ownerless")
    control = plant("control", labels={"team": "shop"})
    hooks.replies["all"] = Reply(503)
    routes = [hooks.route("all"), hooks.route("shop", owners=["shop"])]
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes})
    sweep()
    hooks.awaited("shop", "warned")
    system.skip(HOUR + MINUTE)

    wait_for(lambda: not admin.get(control), "the control to go")
    assert admin.get(ownerless)
    assert "its warning has not been delivered" in by_name(sweep())["ownerless"].reason

    def is_delivered_a_minute_later():
        system.skip(MINUTE)
        time.sleep(0.2)  # This paces the skipping, so that little time is skipped while a delivery is on its way.
        return hooks.notices("all", "warned")

    # The hour of warning starts only with the delivery.
    hooks.replies.clear()
    wait_for(is_delivered_a_minute_later, "a later try")
    later(45 * MINUTE)
    assert admin.get(ownerless)
    later(16 * MINUTE)
    assert not admin.get(ownerless)
