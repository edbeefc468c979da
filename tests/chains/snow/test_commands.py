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
from tests.snow_files import CP, bundles_file, edited, save

GENERATED = ("CAPI_CLUSTER", "CONTROL_PLANE", "MACHINE_DEPLOYMENT", "CONFIG_TEMPLATE", "MACHINE_TEMPLATE")


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SnowDevice(tmp_path) as device:
        device.env = environment_for(tmp_path, [device])
        yield device


def snow(*arguments, env=None):
    return in_process("snow", *arguments, env=env)


def test_validate_as_a_command(tmp_path, device):
    here = {f"cluster.{CP}.endpoint.host": "127.0.0.1"}
    bad = save(tmp_path / "bad.yaml", edited(here | {"cp.osFamily": "\x1b[2J", "cp.\x1b[2J": 1}))
    refused = snow("validate", bad, "--online", env=device.env)
    assert refused.status == 2 and "1 error, with 1 warning" in refused.stdout and "\x1b" not in refused.stdout

    file = save(tmp_path / "c.yaml", edited(here))
    assert snow("validate", file, "-o", "json").json == {"valid": True, "errors": [], "warnings": []}
    assert device.actions == []
    device.state = "LOCKED"
    online = snow("validate", file, "--online", "-o", "json", env=device.env)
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
    shown = snow("render", file, "--bundles", bundles, *flags, env=device.env).json["items"]
    assert device.secret_key.encode() in b64decode(b64decode(shown[4]["data"]["credentials"]))
    shown[4]["data"] = {"credentials": "***", "ca-bundle": "***"}
    assert list(yaml.safe_load_all(masked.stdout)) == shown
    facts = snow("facts", file, "--bundles", bundles, "--offline", env=device.env)
    assert yaml.safe_load(facts.stdout)["environment"]["AWS_B64ENCODED_CREDENTIALS"] == "***"


def test_render_and_diff_against_a_cluster(plane, admin, namespace, device, tmp_path, monkeypatch):
    install_snow(admin)
    for name in ("BUNDLES", "DISTRO_RELEASE", "SNOW_CLUSTER"):
        admin.define(getattr(kinds, name))
    admin.namespace(kinds.SYSTEM_NAMESPACE)
    bundles, release = bundles_file()
    admin.create(bundles)
    admin.set_status(admin.create(release), release["status"])
    ref = {"cluster.bundlesRef": {"name": "bundles-1", "namespace": "eksa-system"}}
    file = save(tmp_path / "c.yaml", edited(ref, namespace))
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))

    refused = snow("render", file)
    assert refused.status == 2 and "there is no Secret" in refused.stderr
    first = snow("render", file, "--show-secrets", "-o", "json", env=device.env).json["items"]
    for name in GENERATED:
        admin.define(getattr(kinds, name))
    source = first[4] | {"metadata": {"namespace": namespace, "name": "edge-snow-credentials"}}
    for obj in (*first, source, *edited(ref, namespace)[:4]):
        admin.create(obj)
    save(file, edited(ref | {"cp.instanceType": "sbe-c.xlarge"}, namespace))
    second = snow("render", file, "--show-secrets", "-o", "json").json["items"]
    assert [each["metadata"]["name"] for each in second if each not in first] == ["edge", "edge-control-plane-2"]

    newer = save(tmp_path / "b.yaml", bundles_file("bundles-2", "v1.0.3"))
    diff = snow("diff", file, "--bundles", newer, "-o", "json")
    assert (diff.status, diff.json["versionChange"]["newVersion"]) == (0, "v1.0.3")
    assert {"snow.manager.imageDigest", "spec.instanceType"} <= {each["field"] for each in diff.json["reasons"]}
    assert plane.writes(namespace) == plane.writes("eksa-system") == []

    with FaultProxy(plane) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        for code in (500, 404):
            proxy.intercept = lambda r, code=code: status_reply(code) if "snowmachineconfigs" in r.path else None
            failed = snow("diff", file)
            assert failed.status == 1 and str(code) in failed.stderr
