"""`snow.apply` and `snow.delete` on a real API server: what they write, what they keep, and in which order."""

import os
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.features.snow import kinds, prepare
from deadhead.features.snow.credentials import CA_VARIABLE, CREDENTIALS_VARIABLE
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import SECRET
from deadhead.ledger.queue.job import State
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.snow import cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from tests.harness import outcomes
from tests.holds import lift_pauses
from tests.proxy import status_reply
from tests.snow_files import INTERFACES, WORKERS_IN_POOL, edited, pick, save

# Without a key name, the machine configs use the cluster's default key, which the device does not have yet.
KEYLESS = {"cp.sshKeyName": None, "workers.sshKeyName": None}


@pytest.fixture(scope="module", autouse=True)
def _small_crds(plane):
    install_snow(plane.admin)


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    with SnowDevice(folder) as device:
        device.folder = folder
        device.env = environment_for(folder, [device])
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
    """Send a request for a cluster file. `fields` replace those of the event that a sound sender would make."""
    namespace, name, manifests = prepare(objects)
    params = {"manifests": system.ledger.manifests.put(manifests), **(params or {})}
    return system.send(action, **({"namespace": namespace, "name": name, "params": params} | fields))


def run(system, action, objects, **fields):
    """Send a request, and return its status once it has settled."""
    return system.settled(send(system, action, objects, **fields))


def reasons(status):
    return {result.name: result.reason for result in status.results}


def failure(status):
    """Return the reason of a parked job's one failure."""
    [failed] = [result for result in status.results if result.outcome == "failed"]
    assert status.state is State.PARKED
    return failed.reason


def test_apply_and_delete_work_with_upstreams_crds(upstream_data, system, device, tmp_path):
    with ControlPlane(tmp_path / "upstream", audit=True) as plane:
        admin = plane.admin
        for crd in (upstream_data / "snow" / "crds").glob("*.yaml"):
            admin.install(yaml.safe_load(crd.read_text()))
        system.policy(snow={}, via=plane)
        system.worker(env=device.env)
        rich = {"cp.containersVolume.size": 30, f"cp.{INTERFACES}.0.vlanID": 0, "cp.hostOSConfiguration": {}}
        first = edited(WORKERS_IN_POOL | rich, namespace="")
        second = edited(WORKERS_IN_POOL | {"cp.amiID": None}, namespace="")

        assert set(reasons(run(system, "snow.apply", first)).values()) == {"created"}
        assert set(reasons(run(system, "snow.apply", first)).values()) == {"unchanged"}
        assert "spec.amiID" in reasons(run(system, "snow.apply", second))["edge-cp"]
        assert admin.cluster.get(kinds.MACHINE_CONFIG, "default", "edge-cp")["spec"] == pick(second, "cp")["spec"] | {
            "instanceType": "sbe-c.large",
            "physicalNetworkConnector": "SFP_PLUS",
        }

        # The configs stay for as long as their Cluster exists.
        cluster = admin.create(pick(edited(WORKERS_IN_POOL, "default"), "cluster"))
        assert set(outcomes(run(system, "snow.delete", second)).values()) == {"kept"}
        admin.delete(cluster)
        assert set(outcomes(run(system, "snow.delete", second)).values()) == {"deleted"}

        # The first five writes have created the Secret, the pool and the three configs.
        assert [(verb, name or resource) for verb, resource, name, _ in plane.writes("default")][5:] == [
            ("patch", "edge-cp"),
            ("delete", "edge-cp"),
            ("delete", "edge-workers"),
            ("delete", "edge"),
        ]
        assert admin.names(kinds.IP_POOL, "default") == ["static"]


def test_apply_writes_only_what_differs_and_leaks_no_credentials(served, plane, admin, namespace, device):
    objects = edited({"cp.containersVolume.size": 30}, namespace)
    control_plane = pick(objects, "cp")

    # There are four objects to write: the Secret, the datacenter config and two machine configs.
    plan = run(served, "snow.apply", objects, dryRun=True)
    assert [result.reason.startswith("dry run: would create") for result in plan.results] == [True] * 4
    assert plane.writes(namespace) == []

    assert run(served, "snow.apply", objects).details["upgrade"]["upgradeNeeded"] is True
    secret = admin.cluster.get(SECRET, namespace, "edge-snow-credentials")
    for key, variable in (("credentials", CREDENTIALS_VARIABLE), ("ca-bundle", CA_VARIABLE)):
        assert b64decode(b64decode(secret["data"][key])) == Path(device.env[variable]).read_bytes()
    assert run(served, "snow.apply", objects).details["upgrade"]["upgradeNeeded"] is False
    assert len(plane.writes(namespace)) == 4

    # Someone else edits a config, the device gets a new key, and the file loses a volume.
    admin.patch(control_plane, {"metadata": {"labels": {"theirs": "x"}}, "spec": {"nonRootVolumes": [{"size": 9}]}})
    device.secret_key = "rotated-secret-key"
    environment_for(device.folder, [device])
    run(served, "snow.apply", edited(namespace=namespace))
    assert [(verb, resource, name) for verb, resource, name, _ in plane.writes(namespace)[4:]] == [
        ("patch", "secrets", "edge-snow-credentials"),
        ("patch", "snowmachineconfigs", "edge-cp"),
    ]
    live = admin.get(control_plane)
    assert not {"containersVolume", "nonRootVolumes"} & live["spec"].keys()
    assert live["metadata"]["labels"]

    # All that Redis was ever sent is in its append-only files. The Secret's name shows that they were found.
    stored = b"".join(path.read_bytes() for path in (served.folder / "redis").rglob("*.aof")).decode(errors="replace")
    assert "edge-snow-credentials" in stored
    encoded_twice = secret["data"]["credentials"]
    encoded_once = b64decode(encoded_twice).decode()
    for value in (device.access_key, device.secret_key, encoded_once[40:80], encoded_twice[60:100]):
        assert value not in stored + served.log.read_text()
    assert device.actions == []


def test_the_worker_checks_again_and_writes_nothing_when_it_refuses(served, plane, admin, namespace):
    metadata = {"namespace": namespace, "name": "database"}
    admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"credentials": "x"}})
    admin.create(pick(edited({"pool.pools.0.ipEnd": "127.0.1.99"}, namespace), "pool"))
    elsewhere = served.ledger.manifests.put(edited({"cp./metadata.namespace": "kube-public"}, namespace))

    for action, edits, fields, words in [
        ("snow.apply", {"cp.osFamily": "plan9"}, {}, "edge-cp: spec.osFamily"),
        ("snow.apply", {"datacenter.identityRef": {"kind": "Secret", "name": "database"}}, {}, "other than Snow"),
        ("snow.apply", WORKERS_IN_POOL, {}, "spec.pools: cannot change"),
        ("snow.apply", {}, {"name": "other"}, "those of another Cluster"),
        ("snow.delete", {}, {"namespace": "default"}, "those of another Cluster"),
        ("snow.delete", {}, {"params": {"manifests": elsewhere}}, "metadata.namespace"),
    ]:
        assert words in failure(run(served, action, edited(edits, namespace), **fields))
    assert plane.writes(namespace) == []
    assert "namespace absent does not exist" in failure(run(served, "snow.apply", edited(namespace="absent")))


def test_delete_keeps_what_is_used_or_protected(served, plane, admin, namespace):
    objects = cluster_file(namespace)
    cluster, datacenter, control_plane, workers = objects
    assert set(outcomes(run(served, "snow.delete", objects)).values()) == {"gone"}

    workers["spec"]["osFamily"] = "invalid, and still to be deleted"
    for config in (datacenter, control_plane, workers):
        admin.create(config)
    admin.annotate(control_plane, {KEEP: "true"})
    # Another Cluster uses the datacenter config. It is being deleted, and its finalizer holds it.
    other = pick(cluster_file(namespace, "neighbour"), "cluster")
    other["spec"]["datacenterRef"]["name"] = "edge"
    other["metadata"]["finalizers"] = ["clusters.anywhere.eks.amazonaws.com/finalizer"]
    admin.delete(admin.create(other))

    partial = run(served, "snow.delete", [cluster, datacenter, control_plane])
    assert reasons(partial)["edge-workers"] == "the manifests hold no such Snow config"
    planned = {"edge": "kept", "edge-cp": "kept", "edge-workers": "would-delete"}
    assert outcomes(run(served, "snow.delete", objects, dryRun=True)) == planned
    assert plane.writes(namespace) == []
    status = run(served, "snow.delete", objects)
    assert outcomes(status) == planned | {"edge-workers": "deleted"}
    assert reasons(status)["edge"] == "still used by Cluster neighbour"
    assert admin.get(datacenter)
    assert admin.get(control_plane)
    assert not admin.get(workers)


def test_a_worker_without_credentials_deletes_through_faults(system, admin, namespace, proxy):
    system.policy(snow={"namespaces": [namespace]}, via=proxy, retries={"snow.remove": {"backoff": "10ms"}})
    system.worker()
    objects = cluster_file(namespace)
    cluster, datacenter, control_plane, workers = objects

    # An apply needs the credentials, and neither action may leave the policy's namespaces.
    assert CREDENTIALS_VARIABLE in failure(run(system, "snow.apply", objects))
    for action in ("snow.apply", "snow.delete"):
        assert "not in snow.namespaces" in failure(run(system, action, cluster_file("elsewhere")))
    for config in (datacenter, control_plane, workers):
        admin.create(config)

    # While the Clusters cannot be listed, nothing is deleted in any of the step's 30 attempts.
    proxy.intercept = lambda request: status_reply(503) if request.path.endswith("/clusters") else None
    assert run(system, "snow.delete", objects).state is State.PARKED
    assert sum(call.path.endswith("/clusters") for call in proxy.calls) == 30
    assert not any(call.method == "DELETE" for call in proxy.calls)

    # One machine config is refused for good, and the other fails once.
    faults = {"edge-cp": status_reply(403, "denied"), "edge-workers": status_reply(500)}

    def fail_each_deletion_once(request):
        _, _, name = request.path.rpartition("/")
        return faults.pop(name, None) if request.method == "DELETE" else None

    proxy.intercept = fail_each_deletion_once
    status = run(system, "snow.delete", objects)
    assert outcomes(status) == {"edge-cp": "failed", "edge-workers": "deleted", "edge": "kept"}
    assert "edge-cp has to go first" in reasons(status)["edge"]

    # An apply that arrives during the first deletion calls off the rest.
    def an_apply_arrives(request):
        if request.method == "DELETE":
            apply = send(system, "snow.apply", objects)
            wait_for(lambda: system.ledger.status(apply).job, "the apply to be recorded", 60)

    proxy.intercept = an_apply_arrives
    status = run(system, "snow.delete", objects)
    assert outcomes(status) == {"edge-cp": "deleted", "edge-workers": "gone", "edge": "kept"}
    assert "superseded" in reasons(status)["edge"]

    # So does a Cluster that is created then.
    admin.create(control_plane)

    def a_cluster_appears(request):
        if request.method == "DELETE":
            admin.create(cluster)

    proxy.intercept = a_cluster_appears
    assert outcomes(run(system, "snow.delete", objects)) == {
        "edge-cp": "deleted",
        "edge-workers": "gone",
        "edge": "kept",
    }


def test_a_request_that_is_refused_supersedes_none(served, admin, namespace):
    served.ledger.pauses.add(None, "test", "maintenance")
    sound = send(served, "snow.apply", cluster_file(namespace))
    served.settled(sound)
    assert "devices" in failure(run(served, "snow.apply", edited({"cp.devices": []}, namespace)))
    lift_pauses(served.ledger)
    served.ledger.controls.wake([State.HELD])

    served.until(sound, lambda status: status.state is State.FINISHED)
    assert admin.names(kinds.MACHINE_CONFIG, namespace) == ["edge-cp", "edge-workers"]


def test_an_apply_that_changes_nothing_still_calls_off_a_held_delete(served, plane, namespace):
    objects = cluster_file(namespace)
    run(served, "snow.apply", objects)
    served.ledger.pauses.add(None, "test", "maintenance")
    delete = send(served, "snow.delete", objects)
    assert set(outcomes(served.settled(delete)).values()) == {"held"}

    assert served.cli("snow", "apply", save(served.folder / "c.yaml", objects)).status == 0
    lift_pauses(served.ledger)
    served.ledger.controls.wake([State.HELD])

    status = served.until(delete, lambda status: status.state is State.FINISHED)
    assert [verb for verb, *_ in plane.writes(namespace)] == ["create"] * 4
    assert any("superseded" in result.reason for result in status.results)


def test_a_pause_holds_the_key_import_and_a_held_apply_never_undoes_a_later_one(served, admin, namespace, device):
    run(served, "snow.apply", edited(namespace=namespace))
    served.ledger.pauses.add(None, "test", "maintenance")
    key = {"sshPublicKey": f"ssh-rsa {'A' * 200}"}
    held = send(served, "snow.apply", edited(KEYLESS, namespace), key)
    assert outcomes(served.settled(held))["eksa-default-edge@127.0.0.1"] == "held"

    lift_pauses(served.ledger)
    later = edited({"cp.amiID": "ami-later"}, namespace)
    run(served, "snow.apply", later)
    served.ledger.controls.wake([State.HELD])

    status = served.until(held, lambda status: status.state is State.FINISHED)
    assert any("superseded" in result.reason for result in status.results)
    assert admin.get(pick(later, "cp"))["spec"]["amiID"] == "ami-later"
    assert list(device.keys) == ["ops"]


def test_the_commands_ask_before_they_write_and_apply_makes_the_default_key(served, plane, admin, namespace, device):
    file = save(served.folder / "c.yaml", edited(KEYLESS, namespace))
    key = served.folder / "edge" / "eks-a-id_rsa"

    unasked = served.cli("snow", "apply", file)
    assert unasked.status == 2
    assert "give --yes" in unasked.stderr
    assert "would import" in unasked.stderr
    assert (plane.writes(namespace), key.exists(), list(device.keys)) == ([], False, ["ops"])
    assert "send params.sshPublicKey" in failure(run(served, "snow.apply", edited(KEYLESS, namespace)))

    applied = served.cli("snow", "apply", file, "--yes", "-o", "json")
    assert (applied.status, applied.outcomes["eksa-default-edge@127.0.0.1"]) == (0, "done")
    assert device.keys["eksa-default-edge"] == key.with_suffix(".pub").read_text().strip()
    assert [record.name for record in served.audit() if record.verb == "import"] == ["eksa-default-edge@127.0.0.1"]
    assert set(reasons(run(served, "snow.apply", edited(KEYLESS, namespace))).values()) == {"unchanged"}

    # At a terminal, a delete goes by the answer that is typed.
    typing, terminal = os.openpty()
    with os.fdopen(typing, "wb", buffering=0) as keyboard, os.fdopen(terminal) as stdin:
        for answer, status, left in ((b"no\n", 1, ["edge"]), (b"yes\n", 0, [])):
            keyboard.write(answer)
            command = list(map(str, python("producers", "snow", "delete", file)))
            done = subprocess.run(command, stdin=stdin, env=os.environ | served.env, capture_output=True, timeout=200)
            assert (done.returncode, admin.names(kinds.DATACENTER, namespace)) == (status, left)
