"""1,000 objects that expire in the same second, with backups, beside a list and bare DELETEs that post an Event."""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import orjson

from benchmarks.measure import alternate, sandbox, target
from benchmarks.rig import bare_client, running
from deadhead.base.processes import wait_for
from deadhead.base.times import format_time
from deadhead.kube.objects import CONFIG_MAP, EVENT, Obj, event_about
from deadhead.safety.marks import JANITOR_EXPIRES
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from tests.harness import System

OBJECTS, PLANTED_WITHIN = 1000, 9


def main() -> None:
    with sandbox() as plane, running(plane, ttl={}) as (system, _):
        system.worker()
        system.watcher()
        system.rest()
        cases = {"deadhead": partial(_expire, plane, system), "the floor": partial(_bare, plane)}
        seconds = alternate({name: partial(_checked, plane, case) for name, case in cases.items()}, rounds=5)
    target("times the floor", seconds["deadhead"] / seconds["the floor"], at_most=1.3)


def _checked(plane: ControlPlane, case: Callable[[str], float]) -> float:
    seconds = case(namespace := plane.admin.namespace(f"expiring-{secrets.token_hex(4)}"))
    assert not plane.admin.names(CONFIG_MAP, namespace) and len(plane.admin.names(EVENT, namespace)) == OBJECTS
    return seconds


def _expire(plane: ControlPlane, system: System, namespace: str) -> float:
    """From the moment of expiry until each has been reported as deleted, which is after its Event."""
    ledger, due = system.ledger, int(time.time()) + PLANTED_WITHIN

    def deleted() -> int:
        return ledger.totals.outcomes().get(("object.expire", "deleted"), 0)

    before, planted = deleted(), _plant(plane, namespace, {JANITOR_EXPIRES: format_time(due)})
    wait_for(lambda: ledger.objects.counts().total() == OBJECTS, "the records", due - time.time())
    time.sleep(due - time.time())
    wait_for(lambda: deleted() == before + OBJECTS, "the deletions", 120, interval=0.02)
    seconds = time.time() - due
    assert all(ledger.blobs.backups.has(each["metadata"]["uid"]) for each in planted)
    return seconds


def _bare(plane: ControlPlane, namespace: str) -> float:
    """The watcher sees these deletions too, as it sees the others."""
    http = bare_client(plane, threads=16)

    def expire(obj: Obj) -> None:
        event = event_about(obj, obj["metadata"]["name"], "Normal", "Expired", "it has expired", time.time())
        assert http.urlopen("DELETE", plane.url + CONFIG_MAP.path_of(obj)).status == 200
        assert http.urlopen("POST", plane.url + EVENT.path(namespace), body=orjson.dumps(event)).status == 201

    _plant(plane, namespace, {"example.com/expires": format_time(time.time())})
    time.sleep(1)
    began, listed = time.perf_counter(), orjson.loads(http.request("GET", plane.url + CONFIG_MAP.path(namespace)).data)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(expire, (each | {"apiVersion": "v1", "kind": "ConfigMap"} for each in listed["items"])))
    return time.perf_counter() - began


def _plant(plane: ControlPlane, namespace: str, marks: dict[str, str]) -> list[Obj]:
    def create(number: int) -> Obj:
        metadata = {"namespace": namespace, "name": f"c{number}", "annotations": marks}
        return plane.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}})

    return in_parallel(create, range(OBJECTS))


if __name__ == "__main__":
    main()
