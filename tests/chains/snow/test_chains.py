import os
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.features.snow import kinds, prepare
from deadhead.features.snow.credentials import CA_VARIABLE, CREDENTIALS_VARIABLE
from deadhead.kube.objects import SECRET
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import KEEP
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.snow import cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from tests.harness import outcomes
from tests.holds import lift_pauses
from tests.proxy import status_reply
from tests.snow_files import DNI, STATIC, edited, save

KEYLESS = {"cp.sshKeyName": None, "workers.sshKeyName": None}


@pytest.fixture(scope="module", autouse=True)
def _small_crds(plane):
    install_snow(plane.admin)


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    with SnowDevice(folder) as device:
        device.folder, device.env = folder, environment_for(folder, [device])
        yield device


@pytest.fixture
def served(system, device):
    """A system whose worker has the device's credentials."""
    system.policy(snow={})
    system.worker(env=device.env)
    yield system
    device.actions.clear()
    device.keys.pop("eksa-default-edge", None)


def send(system, action, objects, params=None, **fields):
    namespace, name, manifests = prepare(objects)
    params = {"manifests": system.ledger.blobs.manifests.put(manifests), **(params or {})}
    return system.send(action, **({"namespace": namespace, "name": name, "params": params} | fields))


def do(system, action, objects, **fields):
    return system.settled(send(system, action, objects, **fields))


def reasons(status):
    return {result.name: result.reason for result in status.results}


def failure(status):
    [result] = [each for each in status.results if each.outcome == "failed"]
    assert status.state is State.PARKED
    return result.reason


def test_apply_and_delete_with_upstreams_crds(upstream_data, system, device, tmp_path):
    with ControlPlane(tmp_path / "upstream", audit=True) as plane:
        admin = plane.admin
        for crd in (upstream_data / "snow" / "crds").glob("*.yaml"):
            admin.install(yaml.safe_load(crd.read_text()))
        system.policy(snow={}, via=plane)
        system.worker(env=device.env)
        rich = {"cp.containersVolume.size": 30, f"cp.{DNI}.0.vlanID": 0, "cp.hostOSConfiguration": {}}
        first, second = edited(STATIC | rich, namespace=""), edited(STATIC | {"cp.amiID": None}, namespace="")

        assert set(reasons(do(system, "snow.apply", first)).values()) == {"created"}
        assert set(reasons(do(system, "snow.apply", first)).values()) == {"unchanged"}
        assert "spec.amiID" in reasons(do(system, "snow.apply", second))["edge-cp"]
        assert admin.cluster.get(kinds.MACHINE_CONFIG, "default", "edge-cp")["spec"] == second[2]["spec"] | {
            "instanceType": "sbe-c.large",
            "physicalNetworkConnector": "SFP_PLUS",
        }
        cluster = admin.create(edited(STATIC, "default")[0])
        assert set(outcomes(do(system, "snow.delete", second)).values()) == {"kept"}
        admin.delete(cluster)
        assert set(outcomes(do(system, "snow.delete", second)).values()) == {"deleted"}

        assert [(verb, name or resource) for verb, resource, name, _ in plane.writes("default")][5:] == [
            ("patch", "edge-cp"),
            ("delete", "edge-cp"),
            ("delete", "edge-workers"),
            ("delete", "edge"),
        ]
        assert admin.names(kinds.IP_POOL, "default") == ["static"]


def test_apply_writes_only_what_differs_and_leaks_no_credentials(served, plane, admin, namespace, device):
    objects = edited({"cp.containersVolume.size": 30}, namespace)

    plan = do(served, "snow.apply", objects, dryRun=True)
    assert [each.reason.startswith("dry run: would create") for each in plan.results] == [True] * 4
    assert plane.writes(namespace) == []

    assert do(served, "snow.apply", objects).details["upgrade"]["upgradeNeeded"] is True
    secret = admin.cluster.get(SECRET, namespace, "edge-snow-credentials")
    for key, variable in (("credentials", CREDENTIALS_VARIABLE), ("ca-bundle", CA_VARIABLE)):
        assert b64decode(b64decode(secret["data"][key])) == Path(device.env[variable]).read_bytes()
    assert do(served, "snow.apply", objects).details["upgrade"]["upgradeNeeded"] is False
    assert len(plane.writes(namespace)) == 4

    admin.patch(objects[2], {"metadata": {"labels": {"theirs": "x"}}, "spec": {"nonRootVolumes": [{"size": 9}]}})
    device.secret_key = "rotated-secret-key"
    environment_for(device.folder, [device])
    do(served, "snow.apply", edited(namespace=namespace))
    assert [each[:3] for each in plane.writes(namespace)[4:]] == [
        ("patch", "secrets", "edge-snow-credentials"),
        ("patch", "snowmachineconfigs", "edge-cp"),
    ]
    live = admin.get(objects[2])
    assert not {"containersVolume", "nonRootVolumes"} & live["spec"].keys() and live["metadata"]["labels"]

    stored = b"".join(path.read_bytes() for path in (served.folder / "redis").rglob("*.aof")).decode(errors="replace")
    assert "edge-snow-credentials" in stored
    once = b64decode(secret["data"]["credentials"]).decode()
    for value in (device.access_key, device.secret_key, once[40:80], secret["data"]["credentials"][60:100]):
        assert value not in stored + served.log.read_text()
    assert device.actions == []


def test_the_worker_checks_again_and_writes_nothing_when_it_refuses(served, plane, admin, namespace):
    metadata = {"namespace": namespace, "name": "database"}
    admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"credentials": "x"}})
    admin.create(edited({"pool.pools.0.ipEnd": "127.0.1.99"}, namespace)[4])
    elsewhere = served.ledger.blobs.manifests.put(edited({"cp./metadata.namespace": "kube-public"}, namespace))

    for action, edits, fields, words in [
        ("snow.apply", {"cp.osFamily": "plan9"}, {}, "edge-cp: spec.osFamily"),
        ("snow.apply", {"datacenter.identityRef": {"kind": "Secret", "name": "database"}}, {}, "other than Snow"),
        ("snow.apply", STATIC, {}, "spec.pools: cannot change"),
        ("snow.apply", {}, {"name": "other"}, "those of another Cluster"),
        ("snow.delete", {}, {"namespace": "default"}, "those of another Cluster"),
        ("snow.delete", {}, {"params": {"manifests": elsewhere}}, "metadata.namespace"),
    ]:
        assert words in failure(do(served, action, edited(edits, namespace), **fields))
    assert plane.writes(namespace) == []
    assert "namespace absent does not exist" in failure(do(served, "snow.apply", edited(namespace="absent")))


def test_delete_keeps_what_is_used_or_protected(served, plane, admin, namespace):
    objects = _, datacenter, control_plane, workers = cluster_file(namespace)
    assert set(outcomes(do(served, "snow.delete", objects)).values()) == {"gone"}

    workers["spec"]["osFamily"] = "invalid, and still to be deleted"
    for config in objects[1:]:
        admin.create(config)
    admin.annotate(control_plane, {KEEP: "true"})
    other = cluster_file(namespace, "neighbour")[0]
    other["spec"]["datacenterRef"]["name"] = "edge"
    other["metadata"]["finalizers"] = ["clusters.anywhere.eks.amazonaws.com/finalizer"]
    admin.delete(admin.create(other))

    partial = do(served, "snow.delete", objects[:3])
    assert reasons(partial)["edge-workers"] == "the manifests hold no such Snow config"
    planned = {"edge": "kept", "edge-cp": "kept", "edge-workers": "would-delete"}
    assert outcomes(do(served, "snow.delete", objects, dryRun=True)) == planned
    assert plane.writes(namespace) == []
    status = do(served, "snow.delete", objects)
    assert outcomes(status) == planned | {"edge-workers": "deleted"}
    assert reasons(status)["edge"] == "still used by Cluster neighbour"
    assert admin.get(datacenter) and admin.get(control_plane) and not admin.get(workers)


def test_a_worker_without_credentials_deletes_through_faults(system, admin, namespace, proxy):
    system.policy(snow={"namespaces": [namespace]}, via=proxy, retries={"snow.remove": {"backoff": "10ms"}})
    system.worker()
    objects = cluster_file(namespace)
    assert CREDENTIALS_VARIABLE in failure(do(system, "snow.apply", objects))
    for action in ("snow.apply", "snow.delete"):
        assert "not in snow.namespaces" in failure(do(system, action, cluster_file("elsewhere")))
    for config in objects[1:]:
        admin.create(config)

    proxy.intercept = lambda request: status_reply(503) if request.path.endswith("/clusters") else None
    assert do(system, "snow.delete", objects).state is State.PARKED
    assert sum(call.path.endswith("/clusters") for call in proxy.calls) == 30
    assert not any(call.method == "DELETE" for call in proxy.calls)

    faults = {"edge-cp": status_reply(403, "denied"), "edge-workers": status_reply(500)}
    proxy.intercept = lambda r: faults.pop(r.path.rpartition("/")[2], None) if r.method == "DELETE" else None
    status = do(system, "snow.delete", objects)
    assert outcomes(status) == {"edge-cp": "failed", "edge-workers": "deleted", "edge": "kept"}
    assert "edge-cp has to go first" in reasons(status)["edge"]

    def an_apply_arrives(request):
        if request.method == "DELETE":
            apply = send(system, "snow.apply", objects)
            wait_for(lambda: system.ledger.status(apply).job, "the apply to be recorded", 60)

    proxy.intercept = an_apply_arrives
    status = do(system, "snow.delete", objects)
    assert outcomes(status) == {"edge-cp": "deleted", "edge-workers": "gone", "edge": "kept"}
    assert "superseded" in reasons(status)["edge"]
    admin.create(objects[2])

    def a_cluster_appears(request):
        if request.method == "DELETE":
            admin.create(objects[0])

    proxy.intercept = a_cluster_appears
    assert outcomes(do(system, "snow.delete", objects)) == {
        "edge-cp": "deleted",
        "edge-workers": "gone",
        "edge": "kept",
    }


def test_a_request_that_is_refused_supersedes_none(served, admin, namespace):
    served.ledger.pauses.add(None, "test", "maintenance")
    served.settled(sound := send(served, "snow.apply", cluster_file(namespace)))
    assert "devices" in failure(do(served, "snow.apply", edited({"cp.devices": []}, namespace)))
    lift_pauses(served.ledger)
    served.ledger.controls.wake([State.HELD])

    served.until(sound, lambda status: status.state is State.FINISHED)
    assert admin.names(kinds.MACHINE_CONFIG, namespace) == ["edge-cp", "edge-workers"]


def test_an_apply_that_changes_nothing_still_calls_off_a_held_delete(served, plane, namespace):
    objects = cluster_file(namespace)
    do(served, "snow.apply", objects)
    served.ledger.pauses.add(None, "test", "maintenance")
    delete = send(served, "snow.delete", objects)
    assert set(outcomes(served.settled(delete)).values()) == {"held"}

    assert served.cli("snow", "apply", save(served.folder / "c.yaml", objects)).status == 0
    lift_pauses(served.ledger)
    served.ledger.controls.wake([State.HELD])

    status = served.until(delete, lambda status: status.state is State.FINISHED)
    assert [verb for verb, *_ in plane.writes(namespace)] == ["create"] * 4
    assert any("superseded" in each.reason for each in status.results)


def test_a_pause_holds_the_key_import_and_a_held_apply_never_undoes_a_later_one(served, admin, namespace, device):
    do(served, "snow.apply", edited(namespace=namespace))
    served.ledger.pauses.add(None, "test", "maintenance")
    key = {"sshPublicKey": f"ssh-rsa {'A' * 200}"}
    held = send(served, "snow.apply", edited(KEYLESS, namespace), key)
    assert outcomes(served.settled(held))["eksa-default-edge@127.0.0.1"] == "held"

    lift_pauses(served.ledger)
    later = edited({"cp.amiID": "ami-later"}, namespace)
    do(served, "snow.apply", later)
    served.ledger.controls.wake([State.HELD])

    status = served.until(held, lambda status: status.state is State.FINISHED)
    assert any("superseded" in each.reason for each in status.results)
    assert (admin.get(later[2])["spec"]["amiID"], list(device.keys)) == ("ami-later", ["ops"])


def test_the_commands_that_write_and_the_default_key(served, plane, admin, namespace, device):
    file, key = save(served.folder / "c.yaml", edited(KEYLESS, namespace)), served.folder / "edge" / "eks-a-id_rsa"

    unasked = served.cli("snow", "apply", file)
    assert unasked.status == 2 and "give --yes" in unasked.stderr and "would import" in unasked.stderr
    assert (plane.writes(namespace), key.exists(), list(device.keys)) == ([], False, ["ops"])
    assert "send params.sshPublicKey" in failure(do(served, "snow.apply", edited(KEYLESS, namespace)))

    applied = served.cli("snow", "apply", file, "--yes", "-o", "json")
    assert (applied.status, applied.outcomes["eksa-default-edge@127.0.0.1"]) == (0, "done")
    assert device.keys["eksa-default-edge"] == key.with_suffix(".pub").read_text().strip()
    assert [each.name for each in served.audit() if each.verb == "import"] == ["eksa-default-edge@127.0.0.1"]
    assert set(reasons(do(served, "snow.apply", edited(KEYLESS, namespace))).values()) == {"unchanged"}

    typing, terminal = os.openpty()
    with os.fdopen(typing, "wb", buffering=0) as keyboard, os.fdopen(terminal) as stdin:
        for answer, status, left in ((b"no\n", 1, ["edge"]), (b"yes\n", 0, [])):
            keyboard.write(answer)
            command = list(map(str, python("producers", "snow", "delete", file)))
            done = subprocess.run(command, stdin=stdin, env=os.environ | served.env, capture_output=True, timeout=200)
            assert (done.returncode, admin.names(kinds.DATACENTER, namespace)) == (status, left)
