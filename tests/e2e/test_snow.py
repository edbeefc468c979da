import json
import os
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from deadhead.kube.objects import SECRET
from deadhead.ledger.job import State
from deadhead.processes import python
from deadhead.protection import KEEP
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.proxy import FaultProxy, status_reply
from deadhead.sandbox.snow import bundles_file, cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from deadhead.snow import kinds
from deadhead.snow.credentials import CA_VARIABLE, CREDENTIALS_VARIABLE
from deadhead.snow.request import prepare
from tests.harness import deadhead, outcomes
from tests.snow.files import CP, DNI, STATIC, edited, save
from workers.chain import chains

KEYLESS = {"cp.sshKeyName": None, "workers.sshKeyName": None}
GENERATED = ("CAPI_CLUSTER", "CONTROL_PLANE", "MACHINE_DEPLOYMENT", "CONFIG_TEMPLATE", "MACHINE_TEMPLATE")


@pytest.fixture(autouse=True)
def _small_crds(admin):
    install_snow(admin)


@pytest.fixture
def device(tmp_path):
    with SnowDevice(tmp_path) as device:
        device.env = environment_for(tmp_path, [device])
        yield device


def send(system, action, objects, params=None, **fields):
    namespace, name, manifests = prepare(objects)
    params = {"manifests": system.ledger.shelves.manifests.put(manifests), **(params or {})}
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


def test_apply_writes_only_what_differs_and_leaks_no_credentials(system, plane, admin, namespace, device):
    system.policy(snow={})
    worker = system.worker(env=device.env | {"DEADHEAD_LOG_LEVEL": "debug"})
    objects = edited({"cp.containersVolume.size": 30}, namespace)

    plan = do(system, "snow.apply", objects, dryRun=True)
    assert [each.reason.startswith("dry run: would create") for each in plan.results] == [True] * 4
    assert plane.writes(namespace) == []

    assert do(system, "snow.apply", objects).details["upgrade"]["upgradeNeeded"] is True
    secret = admin.cluster.get(SECRET, namespace, "edge-snow-credentials")
    for key, variable in (("credentials", CREDENTIALS_VARIABLE), ("ca-bundle", CA_VARIABLE)):
        assert b64decode(b64decode(secret["data"][key])) == Path(device.env[variable]).read_bytes()
    assert do(system, "snow.apply", objects).details["upgrade"]["upgradeNeeded"] is False
    assert len(plane.writes(namespace)) == 4

    admin.patch(objects[2], {"metadata": {"labels": {"theirs": "x"}}, "spec": {"nonRootVolumes": [{"size": 9}]}})
    device.secret_key = "rotated-secret-key"
    environment_for(system.folder, [device])
    do(system, "snow.apply", edited(namespace=namespace))
    assert [each[:3] for each in plane.writes(namespace)[4:]] == [
        ("patch", "secrets", "edge-snow-credentials"),
        ("patch", "snowmachineconfigs", "edge-cp"),
    ]
    live = admin.get(objects[2])
    assert not {"containersVolume", "nonRootVolumes"} & live["spec"].keys() and live["metadata"]["labels"]

    stored = b"".join(path.read_bytes() for path in (system.folder / "redis").rglob("*.aof")).decode(errors="replace")
    assert "edge-snow-credentials" in stored
    once = b64decode(secret["data"]["credentials"]).decode()
    for value in (device.access_key, device.secret_key, once[40:80], secret["data"]["credentials"][60:100]):
        assert value not in stored + worker.output()
    assert device.actions == []


def test_the_worker_checks_again_and_writes_nothing_when_it_refuses(system, plane, admin, namespace, device):
    system.policy(snow={})
    system.worker(env=device.env)
    metadata = {"namespace": namespace, "name": "database"}
    admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"credentials": "x"}})
    admin.create(edited({"pool.pools.0.ipEnd": "127.0.1.99"}, namespace)[4])
    elsewhere = system.ledger.shelves.manifests.put(edited({"cp./metadata.namespace": "kube-public"}, namespace))

    for action, edits, fields, words in [
        ("snow.apply", {"cp.osFamily": "plan9"}, {}, "edge-cp: spec.osFamily"),
        ("snow.apply", {"datacenter.identityRef": {"kind": "Secret", "name": "database"}}, {}, "other than Snow"),
        ("snow.apply", STATIC, {}, "spec.pools: cannot change"),
        ("snow.apply", {}, {"name": "other"}, "those of another Cluster"),
        ("snow.delete", {}, {"namespace": "default"}, "those of another Cluster"),
        ("snow.delete", {}, {"params": {"manifests": elsewhere}}, "metadata.namespace"),
    ]:
        assert words in failure(do(system, action, edited(edits, namespace), **fields))
    assert plane.writes(namespace) == []
    assert "namespace absent does not exist" in failure(do(system, "snow.apply", edited(namespace="absent")))


def test_delete_needs_no_credentials_and_keeps_what_is_used_or_protected(system, plane, admin, namespace):
    system.policy(snow={})
    system.worker()
    objects = _, datacenter, control_plane, workers = cluster_file(namespace)
    assert CREDENTIALS_VARIABLE in failure(do(system, "snow.apply", objects))
    assert set(outcomes(do(system, "snow.delete", objects)).values()) == {"gone"}

    workers["spec"]["osFamily"] = "invalid, and still to be deleted"
    for config in objects[1:]:
        admin.create(config)
    admin.annotate(control_plane, {KEEP: "true"})
    other = cluster_file(namespace, "neighbour")[0]
    other["spec"]["datacenterRef"]["name"] = "edge"
    other["metadata"]["finalizers"] = ["clusters.anywhere.eks.amazonaws.com/finalizer"]
    admin.delete(admin.create(other))

    partial = do(system, "snow.delete", objects[:3])
    assert reasons(partial)["edge-workers"] == "the manifests hold no such Snow config"
    planned = {"edge": "kept", "edge-cp": "kept", "edge-workers": "would-delete"}
    assert outcomes(do(system, "snow.delete", objects, dryRun=True)) == planned
    assert plane.writes(namespace) == []
    status = do(system, "snow.delete", objects)
    assert outcomes(status) == planned | {"edge-workers": "deleted"}
    assert reasons(status)["edge"] == "still used by Cluster neighbour"
    assert admin.get(datacenter) and admin.get(control_plane) and not admin.get(workers)


def test_delete_through_faults(system, admin, namespace, proxy):
    system.policy(snow={}, via=proxy, retries={"snow.remove": {"backoff": "10ms"}})
    system.worker()
    objects = cluster_file(namespace)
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

    def a_cluster_appears(request):
        if request.method == "DELETE":
            admin.create(objects[0])

    proxy.intercept = a_cluster_appears
    assert outcomes(do(system, "snow.delete", objects)) == {
        "edge-cp": "deleted",
        "edge-workers": "gone",
        "edge": "kept",
    }


def test_every_step_is_tried_30_times_5_seconds_apart():
    steps = chains()["snow.apply"].steps + chains()["snow.delete"].steps
    assert {(each.attempts, each.backoff, each.growth) for each in steps} == {(30, 5, 1)}


def test_a_delete_that_a_later_apply_supersedes_deletes_nothing(system, plane, admin, namespace, device):
    objects = cluster_file(namespace)
    for config in objects[1:]:
        admin.create(config)
    system.policy(snow={})
    delete, apply = send(system, "snow.delete", objects), send(system, "snow.apply", objects)
    system.worker(env=device.env)
    assert set(outcomes(system.settled(apply)).values()) == {"done"}
    assert "superseded" in reasons(system.settled(delete))["edge"]
    assert "delete" not in [verb for verb, *_ in plane.writes(namespace)]


def test_a_pause_holds_the_key_import_and_a_held_apply_never_undoes_a_later_one(system, admin, namespace, device):
    system.policy(snow={})
    system.worker(env=device.env)
    do(system, "snow.apply", edited(namespace=namespace))
    system.ledger.brakes.pause(None, "maintenance")
    key = {"sshPublicKey": f"ssh-rsa {'A' * 200}"}
    held = send(system, "snow.apply", edited(KEYLESS, namespace), key)
    assert outcomes(system.settled(held))["eksa-default-edge@127.0.0.1"] == "held"

    system.ledger.brakes.lift_pause(None)
    later = edited({"cp.amiID": "ami-later"}, namespace)
    do(system, "snow.apply", later)
    system.ledger.jobs.wake([State.HELD])

    status = system.until(held, lambda status: status.state is State.FINISHED)
    assert any("superseded" in each.reason for each in status.results)
    assert (admin.get(later[2])["spec"]["amiID"], list(device.keys)) == ("ami-later", ["ops"])


def test_the_commands_that_write_and_the_default_key(system, plane, admin, namespace, device):
    file, key = save(system.folder / "c.yaml", edited(KEYLESS, namespace)), system.folder / "edge" / "eks-a-id_rsa"
    system.policy(snow={})
    system.worker(env=device.env)

    unasked = system.cli("snow", "apply", file)
    assert unasked.status == 2 and "give --yes" in unasked.stderr and "would import" in unasked.stderr
    assert (plane.writes(namespace), key.exists(), list(device.keys)) == ([], False, ["ops"])
    assert "send params.sshPublicKey" in failure(do(system, "snow.apply", edited(KEYLESS, namespace)))

    applied = system.cli("snow", "apply", file, "--yes", "-o", "json")
    assert (applied.status, applied.outcomes["eksa-default-edge@127.0.0.1"]) == (0, "done")
    assert device.keys["eksa-default-edge"] == key.with_suffix(".pub").read_text().strip()
    assert [each.name for each in system.audit() if each.verb == "import"] == ["eksa-default-edge@127.0.0.1"]
    assert set(reasons(do(system, "snow.apply", edited(KEYLESS, namespace))).values()) == {"unchanged"}

    typing, terminal = os.openpty()
    with os.fdopen(typing, "wb", buffering=0) as keyboard, os.fdopen(terminal) as stdin:
        for answer, status, left in ((b"no\n", 1, ["edge"]), (b"yes\n", 0, [])):
            keyboard.write(answer)
            command = list(map(str, python("producers", "snow", "delete", file)))
            done = subprocess.run(command, stdin=stdin, env=os.environ | system.env, capture_output=True, timeout=200)
            assert (done.returncode, admin.names(kinds.DATACENTER, namespace)) == (status, left)


def test_validate_as_a_command(tmp_path, device):
    here = {f"cluster.{CP}.endpoint.host": "127.0.0.1"}
    bad = save(tmp_path / "bad.yaml", edited(here | {"cp.osFamily": "\x1b[2J", "cp.\x1b[2J": 1}))
    refused = deadhead("snow", "validate", bad, "--online", env=device.env)
    assert refused.status == 2 and "1 error, with 1 warning" in refused.stdout and "\x1b" not in refused.stdout

    file = save(tmp_path / "c.yaml", edited(here))
    assert deadhead("snow", "validate", file, "-o", "json").json == {"valid": True, "errors": [], "warnings": []}
    assert device.actions == []
    device.state = "LOCKED"
    online = deadhead("snow", "validate", file, "--online", "-o", "json", env=device.env)
    assert (online.status, [each["field"] for each in online.json["errors"]]) == (
        1,
        ["spec.devices", f"spec.{CP}.endpoint.host"],
    )


def test_render_without_a_cluster_masks_the_secret_unless_asked(tmp_path, device):
    file, bundles = tmp_path / "c.json", save(tmp_path / "b", bundles_file())
    file.write_text(json.dumps({"kind": "List", "items": edited({"cp.sshKeyName": "1e3"})}))
    masked = deadhead("snow", "render", file, "--bundles", bundles, env=device.env)
    assert masked.status == 0 and "no cluster is read" in masked.stderr and 'sshKeyName: "1e3"' in masked.stdout
    flags = ("--offline", "--show-secrets", "-o", "json")
    shown = deadhead("snow", "render", file, "--bundles", bundles, *flags, env=device.env).json["items"]
    assert device.secret_key.encode() in b64decode(b64decode(shown[4]["data"]["credentials"]))
    shown[4]["data"] = {"credentials": "***", "ca-bundle": "***"}
    assert list(yaml.safe_load_all(masked.stdout)) == shown
    facts = deadhead("snow", "facts", file, "--bundles", bundles, "--offline", env=device.env)
    assert yaml.safe_load(facts.stdout)["environment"]["AWS_B64ENCODED_CREDENTIALS"] == "***"


def test_render_and_diff_against_a_cluster(system, plane, admin, namespace, device):
    for name in ("BUNDLES", "DISTRO_RELEASE", "SNOW_CLUSTER"):
        admin.define(getattr(kinds, name))
    admin.namespace(kinds.SYSTEM_NAMESPACE)
    bundles, release = bundles_file()
    admin.create(bundles)
    admin.set_status(admin.create(release), release["status"])
    ref = {"cluster.bundlesRef": {"name": "bundles-1", "namespace": "eksa-system"}}
    file = save(system.folder / "c.yaml", edited(ref, namespace))
    system.policy(mode="dry-run")

    no_secret = system.cli("snow", "render", file)
    assert no_secret.status == 2 and "there is no Secret" in no_secret.stderr
    first = system.cli("snow", "render", file, "--show-secrets", "-o", "json", env=device.env).json["items"]
    for name in GENERATED:
        admin.define(getattr(kinds, name))
    source = first[4] | {"metadata": {"namespace": namespace, "name": "edge-snow-credentials"}}
    for obj in (*first, source, *edited(ref, namespace)[:4]):
        admin.create(obj)
    save(file, edited(ref | {"cp.instanceType": "sbe-c.xlarge"}, namespace))
    second = system.cli("snow", "render", file, "--show-secrets", "-o", "json").json["items"]
    assert [each["metadata"]["name"] for each in second if each not in first] == ["edge", "edge-control-plane-2"]

    newer = save(system.folder / "b.yaml", bundles_file("bundles-2", "v1.0.3"))
    diff = system.cli("snow", "diff", file, "--bundles", newer, "-o", "json")
    assert (diff.status, diff.json["versionChange"]["newVersion"]) == (0, "v1.0.3")
    assert {"snow.manager.imageDigest", "spec.instanceType"} <= {each["field"] for each in diff.json["reasons"]}
    assert plane.writes(namespace) == plane.writes("eksa-system") == []

    with FaultProxy(plane) as proxy:
        system.policy(mode="dry-run", via=proxy)
        for code in (500, 404):
            proxy.intercept = lambda r, code=code: status_reply(code) if "snowmachineconfigs" in r.path else None
            unknown = system.cli("snow", "diff", file)
            assert (unknown.status, unknown.stdout) == (1, "") and str(code) in unknown.stderr


def test_credentials_go_to_no_namespace_that_the_policy_leaves_out(system, plane, namespace, device):
    system.policy(snow={"namespaces": ["edge"]})
    system.worker(env=device.env)
    assert "not in snow.namespaces" in failure(do(system, "snow.apply", cluster_file(namespace)))
    assert not plane.writes(namespace)
