"""The property of `tests/worsening`, on a real API server with its garbage collector and volume controllers."""

import secrets
import time

import pytest
from hypothesis import Phase, assume, given, settings

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CLAIM, VOLUME, terminating
from tests.proxy import status_reply
from tests.worsening import in_memory
from tests.worsening.cases import LOOKS, WORSENINGS, Losses, cases, check, manifest

SLOW_READ = 0.3
"""The seconds by which the proxy delays a slow read."""


@pytest.fixture(scope="module")
def plane(managed_plane):
    """Make the control plane with controllers the one that `system`, `admin` and `proxy` use in this file."""
    return managed_plane


class RealCluster:
    """Plays worlds, each in a Namespace of its own and on an empty Redis."""

    def __init__(self, system, admin, proxy):
        self._system = system
        self._admin = admin
        self._proxy = proxy

    def losses_in(self, world):
        """Create the world's objects, sweep at each of the times in LOOKS, and return the `Losses`."""
        system = self._system
        namespace = f"test-{secrets.token_hex(4)}"
        system.stop_workers()
        system.start_afresh()
        objects = self._plant(world, namespace)
        system.policy(**world.policy(namespace), via=self._proxy, retries={"expire.find": {"attempts": 1}})

        previous_seconds = 0
        for look, seconds in enumerate(LOOKS):
            system.stop_workers()
            self._change(world, objects, look)
            self._proxy.intercept = lambda request, look=look: _inject_fault(world, look, request)
            system.skip(seconds - previous_seconds)
            previous_seconds = seconds
            system.worker()
            system.do("object.expire")
            system.rest()

        deletions = [record for record in system.audit() if record.verb == "delete"]
        deleted_uids = {record.uid for record in deletions if record.result == "accepted"}
        deleted = {name for name, obj in objects.items() if obj["metadata"]["uid"] in deleted_uids}

        def gone():
            return {name for name, obj in objects.items() if self._has_gone(obj)}

        wait_for(lambda: gone() >= world.going_with(deleted), "the controllers to finish", timeout=60)
        return Losses(deleted, gone())

    def _plant(self, world, namespace):
        objects = {}
        for blueprint in world.blueprints:
            objects[blueprint.name] = self._admin.create(manifest(blueprint, namespace, objects.get(blueprint.parent)))
        claims = [objects[blueprint.parent] for blueprint in world.blueprints if blueprint.resource == VOLUME]
        wait_for(lambda: all(self._admin.get(claim)["status"]["phase"] == "Bound" for claim in claims), "the binding")
        return objects

    def _change(self, world, objects, look):
        """Give each object that changes its state for this look."""
        changing = [
            blueprint
            for blueprint in world.blueprints
            if blueprint.changes and not self._has_gone(objects[blueprint.name])
        ]
        if look > 0 and changing:
            time.sleep(1)  # The API server records the time of a write to the second, and these need a later one.
        for blueprint in changing:
            self._admin.patch(objects[blueprint.name], {"metadata": {"labels": {"state": blueprint.state_at(look)}}})

    def _has_gone(self, obj):
        """Tell whether the object is gone, or as good as gone."""
        live = self._admin.get(obj)
        if not live:
            return True
        if live["kind"] == VOLUME.kind:  # No driver is here to erase a volume, so its release counts.
            return live["status"]["phase"] in ("Released", "Failed")
        if live["kind"] == CLAIM.kind:  # Its volume is released only once the claim has really gone.
            return False
        return terminating(live)


def _inject_fault(world, look, request):
    """Fail or delay a request as the world's faults say. Return the reply, or None to let the request through."""
    if request.method != "GET":
        return None
    # The path of a list ends with the resource, and that of one object with the resource and a name.
    *_, next_to_last, last = request.path.split("/")
    fault = world.fault_at(look, next_to_last) or world.fault_at(look, last)
    if not fault:
        return None
    is_in_a_namespace = fault.resource.plural == "namespaces" and request.path.count("/") > 4
    if is_in_a_namespace:  # It reads what a Namespace holds, and not the Namespace.
        return None
    if fault.status:
        return status_reply(fault.status)
    time.sleep(SLOW_READ)
    return None


@pytest.mark.parametrize("worsening", WORSENINGS)
def test_making_things_worse_never_deletes_more(system, admin, proxy, worsening):
    """Real worlds are slow, so only cases that matter in the model are played. They also check the model."""
    real_cluster = RealCluster(system, admin, proxy)

    @settings(max_examples=2, phases=[Phase.generate])
    @given(cases(worsening))
    def holds(case):
        foreseen = in_memory.losses_in(case.world)
        assume(len(foreseen.gone) > 1 and in_memory.losses_in(case.worse).gone != foreseen.gone)
        real = {world: real_cluster.losses_in(world) for world in (case.world, case.worse)}

        check(case, real.get)
        assert real[case.world].gone == foreseen.gone

    holds()
