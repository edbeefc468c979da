"""Measures the peak memory of a worker that lists, deletes, backs up and restores large objects.

Each case has a fresh Redis and a fresh worker, since a process's peak only rises. Each runs once, and checks that the
work was really done. The ConfigMaps hold random text, so that compression cannot make their backups small.
"""

import gzip
import random
import secrets
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager

import orjson

from benchmarks.measure import report_target, sandbox
from benchmarks.rig import fresh_system, peak_megabytes
from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, SECRET, Obj
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from tests.harness import System, outcomes

MOST_MEGABYTES = 500
RELEASES = 500
RELEASE_BYTES = 300_000
CONFIG_MAPS = 280
CONFIG_MAP_BYTES = 1_000_000
TIMEOUT = 600
"""The seconds within which the work of one case must be done."""
ROOM_FOR_ALL = {"backupMegabytes": 1024}


def main() -> None:
    with sandbox() as plane:
        _plant_releases(plane, "releases")
        _list_releases(plane, "releases")
        _search_releases(plane, "releases")
    with sandbox(controllers=True) as plane:
        _wait_for_controllers(plane)
        _plant_config_maps(plane, "large")
        _hold_namespace(plane, "large")
        _expire_and_restore_namespace(plane, "large")
    # What was restored is kept for a day, so the last case needs objects of its own.
    with sandbox() as plane:
        _plant_config_maps(plane, "large")
        _expire_config_maps(plane, "large")


@contextmanager
def _measured_worker(system: System, case: str) -> Iterator[None]:
    """Run a new worker for the length of the block. Then report its peak memory and the block's time, and end it."""
    worker = system.worker()
    began = time.perf_counter()
    yield
    print(f"  {case}: {time.perf_counter() - began:.3g} s")
    report_target(f"peak MB of the worker, {case}", peak_megabytes(worker), at_most=MOST_MEGABYTES)
    worker.kill()


def _list_releases(plane: ControlPlane, namespace: str) -> None:
    """Sweep the releases with a rule that reads more than their metadata, and that keeps them for a day."""
    when = "object.type == 'helm.sh/release.v1'"
    rule = {"name": "old", "kinds": ["Secret"], "namespaces": [namespace], "when": when, "after": "1d"}
    with fresh_system(plane, rules=[rule], protect={"allowKinds": ["Secret"]}) as (system, _):
        with _measured_worker(system, "listing the releases"):
            status = system.settled(system.send("object.expire"), TIMEOUT)
        assert len(status.results) == RELEASES


def _search_releases(plane: ControlPlane, namespace: str) -> None:
    """Have an `unused` rule delete a ConfigMap, which takes a search to find it and another just before it goes."""
    plane.admin.create(_config_map(namespace, "stray", "text"))
    rule = {"name": "stray", "kinds": ["ConfigMap"], "namespaces": [namespace], "unused": True, "after": "0s"}
    with fresh_system(plane, rules=[rule]) as (system, _):
        with _measured_worker(system, "searching the releases for a name"):
            status = system.settled(system.send("object.expire"), TIMEOUT)
        # A search that takes longer than evidence may blocks the deletion.
        print(f"  the unused ConfigMap is {outcomes(status)['stray']}")


def _hold_namespace(plane: ControlPlane, namespace: str) -> None:
    with fresh_system(plane, **_policy_that_deletes(namespace), retention={"backupMegabytes": 128}) as (system, _):
        with _measured_worker(system, "holding a Namespace whose backup does not fit"):
            status = system.settled(system.send("object.expire", name=namespace, params={"kind": "Namespace"}), TIMEOUT)
        assert outcomes(status) == {namespace: "held"}, status


def _expire_and_restore_namespace(plane: ControlPlane, namespace: str) -> None:
    with fresh_system(plane, **_policy_that_deletes(namespace), retention=ROOM_FOR_ALL) as (system, _):
        with _measured_worker(system, "backing up and deleting the Namespace"):
            status = system.settled(system.send("object.expire", name=namespace, params={"kind": "Namespace"}), TIMEOUT)
            assert outcomes(status) == {namespace: "deleted"}, status
        assert not plane.admin.cluster.get(NAMESPACE, None, namespace)

        with _measured_worker(system, "restoring the Namespace"):
            command = system.cli("restore", f"ns/{namespace}")
        assert len(_large_config_maps(plane, namespace)) == CONFIG_MAPS, command


def _expire_config_maps(plane: ControlPlane, namespace: str) -> None:
    """Have a watcher find the ConfigMaps by a rule that reads their data, so that they go in batches."""
    rule = {"name": "large", "kinds": ["ConfigMap"], "namespaces": [namespace], "when": "has(object.data.text)"}
    with fresh_system(plane, rules=[rule | {"after": "0s"}], retention=ROOM_FOR_ALL) as (system, _):
        with _measured_worker(system, "backing up and deleting the ConfigMaps in batches"):
            watcher = system.watcher()
            totals = system.ledger.totals
            wait_for(lambda: totals.outcomes().get(("object.expire", "deleted")) == CONFIG_MAPS, "the sweep", TIMEOUT)
        report_target("peak MB of the watcher that has listed them", peak_megabytes(watcher), at_most=MOST_MEGABYTES)


def _wait_for_controllers(plane: ControlPlane) -> None:
    """Wait until an empty Namespace goes. The controller manager needs a healthy API server to start."""
    probe = plane.admin.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "probe"}})
    plane.admin.delete(probe)
    wait_for(lambda: not plane.admin.get(probe), "the controller manager", 60)


def _policy_that_deletes(namespace: str) -> Obj:
    rule = {"name": "large", "kinds": ["Namespace"], "namespaces": [namespace], "after": "0s"}
    return {"rules": [rule], "protect": {"allowKinds": ["Namespace"]}}


def _large_config_maps(plane: ControlPlane, namespace: str) -> list[str]:
    return [name for name in plane.admin.names(CONFIG_MAP, namespace) if name.startswith("large-")]


def _config_map(namespace: str, name: str, text: str) -> Obj:
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}}


def _plant_config_maps(plane: ControlPlane, namespace: str) -> None:
    def create(number: int) -> Obj:
        text = secrets.token_urlsafe(CONFIG_MAP_BYTES)[:CONFIG_MAP_BYTES]
        return plane.admin.create(_config_map(namespace, f"large-{number}", text))["metadata"]

    plane.admin.namespace(namespace)
    in_parallel(create, range(CONFIG_MAPS))


def _plant_releases(plane: ControlPlane, namespace: str) -> None:
    """Plant ten revisions each of 50 releases. All have the same contents, which Deadhead has no way to know."""
    data = {"release": b64encode(_packed_release()).decode()}

    def create(number: int) -> Obj:
        release, revision = divmod(number, 10)
        labels = {"owner": "helm", "name": f"app-{release}", "version": str(revision + 1), "status": "superseded"}
        name = f"sh.helm.release.v1.app-{release}.v{revision + 1}"
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        secret = {"apiVersion": "v1", "kind": SECRET.kind, "metadata": metadata, "type": "helm.sh/release.v1"}
        return plane.admin.create(secret | {"data": data})["metadata"]

    plane.admin.namespace(namespace)
    in_parallel(create, range(RELEASES))


def _packed_release() -> bytes:
    """Make `RELEASE_BYTES` of what Helm stores: JSON with a chart's templates and its manifest, gzipped, in base64."""
    randomness = random.Random(0)
    words = [randomness.randbytes(4).hex() for _ in range(300)]

    def yaml_text() -> str:
        return "".join(f"    {key}: {randomness.choice(words)}\n" for key in randomness.choices(words[:30], k=500))

    templates: list[Obj] = []
    manifest = ""
    packed = b""
    while len(packed) < RELEASE_BYTES:
        templates.append({"name": f"templates/{len(templates)}.yaml", "data": b64encode(yaml_text().encode()).decode()})
        manifest += yaml_text()
        packed = b64encode(gzip.compress(orjson.dumps({"chart": {"templates": templates}, "manifest": manifest}), 6))
    return packed


if __name__ == "__main__":
    main()
