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


@pytest.fixture(scope="module")
def plane(managed_plane):
    return managed_plane


class Stage:
    """Plays worlds, each in a Namespace of its own and on an empty Redis."""

    def __init__(self, system, admin, proxy):
        self._system, self._admin, self._proxy = system, admin, proxy

    def losses_in(self, world):
        system, namespace = self._system, f"test-{secrets.token_hex(4)}"
        system.stop_workers(), system.start_afresh()
        objects = self._plant(world, namespace)
        system.policy(**world.policy(namespace), via=self._proxy, retries={"expire.find": {"attempts": 1}})

        for look, seconds in enumerate(LOOKS):
            system.stop_workers()
            self._change(world, objects, look)
            self._proxy.intercept = lambda request, look=look: _fail(world, look, request)
            system.skip(seconds - LOOKS[max(look - 1, 0)])
            system.worker()
            system.do("object.expire"), system.rest()

        uids = {record.uid for record in system.audit() if record.verb == "delete" and record.result == "accepted"}
        deleted = {name for name, obj in objects.items() if obj["metadata"]["uid"] in uids}

        def gone():
            return {name for name, obj in objects.items() if self._has_gone(obj)}

        wait_for(lambda: gone() >= world.going_with(deleted), "the controllers to finish", 60)
        return Losses(deleted, gone())

    def _plant(self, world, namespace):
        objects = {}
        for thing in world.things:
            objects[thing.name] = self._admin.create(manifest(thing, namespace, objects.get(thing.parent)))
        claims = [objects[thing.parent] for thing in world.things if thing.resource == VOLUME]
        wait_for(lambda: all(self._admin.get(claim)["status"]["phase"] == "Bound" for claim in claims), "the binding")
        return objects

    def _change(self, world, objects, look):
        busy = [thing for thing in world.things if thing.changes and not self._has_gone(objects[thing.name])]
        if look and busy:
            time.sleep(1)  # The API server records the time of a write to the second.
        for thing in busy:
            self._admin.patch(objects[thing.name], {"metadata": {"labels": {"state": thing.state_at(look)}}})

    def _has_gone(self, obj):
        """No driver is here to erase a volume, so one counts as gone once it is released for that."""
        live = self._admin.get(obj)
        if live and live["kind"] == VOLUME.kind:
            return live["status"]["phase"] in ("Released", "Failed")
        return not live or (terminating(live) and live["kind"] != CLAIM.kind)


def _fail(world, look, request):
    faults = filter(None, (world.fault_at(look, segment) for segment in request.path.split("/")[-2:]))
    fault = next(faults, None) if request.method == "GET" else None
    is_in_a_namespace = fault and fault.resource.plural == "namespaces" and request.path.count("/") > 4
    if not fault or is_in_a_namespace:
        return None
    return status_reply(fault.status) if fault.status else time.sleep(SLOW_READ)


@pytest.mark.parametrize("worsening", WORSENINGS)
def test_making_things_worse_never_deletes_more(system, admin, proxy, worsening):
    stage = Stage(system, admin, proxy)

    @settings(max_examples=2, phases=[Phase.generate])
    @given(cases(worsening))
    def holds(case):
        foreseen = in_memory.losses_in(case.world)
        assume(len(foreseen.gone) > 1 and in_memory.losses_in(case.worse).gone != foreseen.gone)
        real = {world: stage.losses_in(world) for world in (case.world, case.worse)}

        check(case, real.get)
        assert real[case.world].gone == foreseen.gone

    holds()
