"""The commands that write nothing. Most run in this process, as they start no other."""

import json
from base64 import b64decode

import pytest
import yaml

from deadhead.features.snow import kinds
from deadhead.sandbox.snow import install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from tests.commands import in_process
from tests.harness import deadhead
from tests.proxy import FaultProxy, status_reply
from tests.snow_files import CONTROL_PLANE, bundles_file, edited, save

GENERATED = (
    kinds.CAPI_CLUSTER,
    kinds.CONTROL_PLANE,
    kinds.MACHINE_DEPLOYMENT,
    kinds.CONFIG_TEMPLATE,
    kinds.MACHINE_TEMPLATE,
)
# An endpoint that the probe finds in use, as this machine answers there.
ENDPOINT_IN_USE = {f"cluster.{CONTROL_PLANE}.endpoint.host": "127.0.0.1"}


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SnowDevice(tmp_path) as device:
        device.env = environment_for(tmp_path, [device])
        yield device


def snow(*arguments, env=None):
    return in_process("snow", *arguments, env=env)


def secret_among(objects):
    [secret] = [obj for obj in objects if obj["kind"] == "Secret"]
    return secret


def test_validate_escapes_control_characters_and_asks_no_device_about_a_file_with_errors(tmp_path, device):
    clear_screen = "\x1b[2J"
    file = save(tmp_path / "bad.yaml", edited(ENDPOINT_IN_USE | {"cp.osFamily": clear_screen, f"cp.{clear_screen}": 1}))

    refused = snow("validate", file, "--online", env=device.env)

    assert refused.status == 2
    assert "1 error, with 1 warning" in refused.stdout
    assert "\x1b" not in refused.stdout
    assert device.actions == []


def test_validate_asks_the_devices_only_with_online(tmp_path, device):
    file = save(tmp_path / "c.yaml", edited(ENDPOINT_IN_USE))
    assert snow("validate", file, "-o", "json").json == {"valid": True, "errors": [], "warnings": []}
    assert device.actions == []

    device.state = "LOCKED"
    online = snow("validate", file, "--online", "-o", "json", env=device.env)

    assert online.status == 1
    assert [error["field"] for error in online.json["errors"]] == [
        "spec.devices",
        f"spec.{CONTROL_PLANE}.endpoint.host",
    ]


def test_render_without_a_cluster_masks_the_secret_unless_asked(tmp_path, device):
    bundles = save(tmp_path / "b", bundles_file())
    file = tmp_path / "c.json"
    # Kubernetes would read the key name 1e3 as a number, unless the YAML quotes it.
    file.write_text(json.dumps({"kind": "List", "items": edited({"cp.sshKeyName": "1e3"})}))
    masked = deadhead("snow", "render", file, "--bundles", bundles, env=device.env)
    assert masked.status == 0
    assert "no cluster is read" in masked.stderr
    assert 'sshKeyName: "1e3"' in masked.stdout

    flags = ("--offline", "--show-secrets", "-o", "json")
    shown = snow("render", file, "--bundles", bundles, *flags, env=device.env).json["items"]
    assert device.secret_key.encode() in b64decode(b64decode(secret_among(shown)["data"]["credentials"]))
    secret_among(shown)["data"] = {"credentials": "***", "ca-bundle": "***"}
    assert list(yaml.safe_load_all(masked.stdout)) == shown

    facts = snow("facts", file, "--bundles", bundles, "--offline", env=device.env)
    assert yaml.safe_load(facts.stdout)["environment"]["AWS_B64ENCODED_CREDENTIALS"] == "***"


def test_render_and_diff_go_by_what_is_live_and_write_nothing(plane, admin, namespace, device, tmp_path, monkeypatch):
    install_snow(admin)
    for resource in (kinds.BUNDLES, kinds.DISTRO_RELEASE, kinds.SNOW_CLUSTER):
        admin.define(resource)
    admin.namespace(kinds.SYSTEM_NAMESPACE)
    bundles, release = bundles_file()
    admin.create(bundles)
    admin.set_status(admin.create(release), release["status"])
    ref = {"cluster.bundlesRef": {"name": "bundles-1", "namespace": "eksa-system"}}
    file = save(tmp_path / "c.yaml", edited(ref, namespace))
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))

    # Cluster API's kinds are not installed yet, so the objects are those of a new cluster.
    refused = snow("render", file)
    assert refused.status == 2
    assert "there is no Secret" in refused.stderr
    first = snow("render", file, "--show-secrets", "-o", "json", env=device.env).json["items"]

    # Once the objects are live, a new instance type renames a template, and the credentials come from the live Secret.
    for resource in GENERATED:
        admin.define(resource)
    source = secret_among(first) | {"metadata": {"namespace": namespace, "name": "edge-snow-credentials"}}
    *cluster_and_configs, _pool, _etcd = edited(ref, namespace)
    for obj in (*first, source, *cluster_and_configs):
        admin.create(obj)
    save(file, edited(ref | {"cp.instanceType": "sbe-c.xlarge"}, namespace))
    second = snow("render", file, "--show-secrets", "-o", "json").json["items"]
    assert [obj["metadata"]["name"] for obj in second if obj not in first] == ["edge", "edge-control-plane-2"]

    newer = save(tmp_path / "b.yaml", bundles_file("bundles-2", "v1.0.3"))
    diff = snow("diff", file, "--bundles", newer, "-o", "json")
    assert (diff.status, diff.json["versionChange"]["newVersion"]) == (0, "v1.0.3")
    assert {"snow.manager.imageDigest", "spec.instanceType"} <= {reason["field"] for reason in diff.json["reasons"]}
    assert plane.writes(namespace) == plane.writes("eksa-system") == []

    # A read that fails is an error, and never means that a config is absent.
    with FaultProxy(plane) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        for code in (500, 404):
            proxy.intercept = lambda request, code=code: (
                status_reply(code) if "snowmachineconfigs" in request.path else None
            )
            failed = snow("diff", file)
            assert failed.status == 1
            assert str(code) in failed.stderr
