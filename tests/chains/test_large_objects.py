"""A step holds only a few large objects at a time, and still deals with all of them."""

import pytest

from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CONFIG_MAP
from deadhead.sandbox.admin import in_parallel
from tests.harness import outcomes
from tests.proxy import status_reply
from workers.deletion import THREADS, find, reading

OBJECT_BYTES = 10_000
HELD_OBJECTS = 5


@pytest.fixture
def names(plant, monkeypatch):
    """Plant enough ConfigMaps for a list to be worth it, of which a step may hold only a few."""
    monkeypatch.setattr(reading, "MAX_HELD_BYTES", HELD_OBJECTS * OBJECT_BYTES)
    names = [f"c{number:02}" for number in range(reading.WORTH_A_LIST)]
    in_parallel(lambda name: plant(name, "x" * OBJECT_BYTES), names)
    return names


def test_reading_together_stops_at_the_allowance(plane, namespace, names):
    wanted = [(CONFIG_MAP, namespace, name) for name in names]

    found = reading.read_together(Cluster.connect("default", plane.kubeconfig), wanted)

    assert list(found) == wanted[:HELD_OBJECTS]


def test_a_bundle_is_read_in_rounds_and_no_object_is_left_out(
    system, admin, proxy, namespace, rule, names, monkeypatch
):
    round_sizes = []
    map_in_threads = find.map_in_threads

    def note_round(work, addresses):
        judged = map_in_threads(work, addresses)
        round_sizes.append(len(judged))
        return judged

    monkeypatch.setattr(find, "map_in_threads", note_round)
    faults = [status_reply(500)]  # The last object cannot be read at first, so a later round hands it on.
    proxy.intercept = lambda request: faults.pop() if faults and request.path.endswith(names[-1]) else None
    system.serve(via=proxy, rules=[rule(when="has(object.data.state)")])
    objects = [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name} for name in names]

    status = system.do("object.expire", params={"objects": objects})

    assert outcomes(status) == dict.fromkeys(names, "deleted")
    assert not admin.names(CONFIG_MAP, namespace)
    assert not faults
    assert sum(round_sizes) == len(names)
    assert max(round_sizes) < HELD_OBJECTS + THREADS  # Each thread finishes the object that it has begun.
