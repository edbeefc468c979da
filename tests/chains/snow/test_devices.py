"""The online checks and the default SSH key, against stand-ins on loopback. No real device was available."""

import socket
import stat
from pathlib import Path

import botocore.parsers
import botocore.session
import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import may_be_dialled
from deadhead.features.snow.config import load_config
from deadhead.features.snow.credentials import CA_VARIABLE, read_credentials
from deadhead.features.snow.devices import Devices
from deadhead.features.snow.keys import ensure_key_pair
from deadhead.features.snow.online import check_address, check_devices
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from deadhead.sandbox.web import Reply, WebServer
from tests.snow_files import CONTROL_PLANE, edited

ENDPOINT_ON_LOOPBACK = {f"cluster.{CONTROL_PLANE}.endpoint.host": "127.0.0.1"}


@pytest.fixture
def device(tmp_path, monkeypatch):
    with SnowDevice(tmp_path) as device:
        for name, value in environment_for(tmp_path, [device]).items():
            monkeypatch.setenv(name, value)
        yield device


def check(edits=None):
    return check_devices(load_config(edited(edits)), Devices(read_credentials()))


def test_a_fit_device_is_asked_each_question_once(device):
    assert check() == []
    once = ["DescribeDevice", "DescribeDeviceSoftware", "DescribeImages", "DescribeKeyPairs"]
    # The stand-in lists one instance type on each page.
    assert device.actions == once + ["DescribeInstanceTypes"] * len(device.instance_types)


@pytest.mark.parametrize(
    ("state", "edits", "words"),
    [
        ({}, {"cp.amiID": "ami-other"}, "no image ami-other"),
        ({}, {"cp.sshKeyName": "a&b=<c>"}, "no key a&b=<c>"),
        ({"state": "UNLOCKING"}, {}, "not unlocked"),
        ({}, {"cp.instanceType": "sbe-g.large"}, "does not offer sbe-g.large"),
        ({"instance_types": {"sbe-c.large": None, "sbe-g.large": 1}}, {"cp.instanceType": "sbe-g.large"}, "1 vCPU"),
        *(({"software": version}, {}, "needs 102 or later") for version in ("101", "v200", 102, None)),
        ({}, {"cp.devices": ["127.0.0.2"]}, "no section for device 127.0.0.2"),
    ],
)
def test_each_check_can_fail(device, state, edits, words):
    vars(device).update(state)
    [problem] = check(edits)
    assert words in problem.message
    assert problem.object == "SnowMachineConfig edge-cp"
    assert not problem.warning


def test_every_device_is_checked_with_its_own_credentials(device, tmp_path):
    with SnowDevice(tmp_path, "127.0.0.2", beside=device) as second:
        environment_for(tmp_path, [device, second])
        device.state = "LOCKED"
        second.software = "7"
        second.images = set()
        problems = check({"workers.devices": ["127.0.0.1", "127.0.0.2"]})
    # Each message starts with "device" and its address.
    assert [(problem.field, problem.message.split()[1]) for problem in problems] == [
        ("spec.devices", "127.0.0.1"),
        ("spec.devices", "127.0.0.2"),
        ("spec.amiID", "127.0.0.2"),
    ]


def test_a_missing_default_key_is_a_warning_and_is_not_imported(device):
    [problem] = check({"cp.sshKeyName": None})
    assert problem.warning
    assert "eksa-default-edge" in problem.message
    assert list(device.keys) == ["ops"]


def test_wrong_keys_are_an_error_and_never_read_as_no_such_image(device):
    device.secret_key = "rotated"
    messages = [problem.message for problem in check()]
    assert "device 127.0.0.1 answered DescribeImages with 401 AuthFailure" in messages
    assert all(" answered " in message for message in messages)


def test_a_device_with_another_certificate_is_sent_nothing(device, tmp_path):
    with SnowDevice(tmp_path) as other:
        (tmp_path / "snow-certificates.pem").write_bytes(other.certificate)
    assert {CA_VARIABLE in problem.message for problem in check()} == {True}
    assert device.ec2.calls == device.api.calls == []


def test_no_aws_or_proxy_setting_leads_anywhere_else(device, monkeypatch):
    with WebServer(lambda _: Reply(404)) as elsewhere:
        for name in ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, elsewhere.url)
        for name, value in {"https_proxy": elsewhere.url, "no_proxy": "", "AWS_DEFAULTS_MODE": "auto"}.items():
            monkeypatch.setenv(name, value)
        assert check() == []
    assert elsewhere.calls == []


def test_botocore_reads_the_stand_in_as_it_would_ec2(device):
    """Our client and our stand-in could agree on a wrong format. botocore's model of EC2 is a third party."""
    check()
    model = botocore.session.get_session().get_service_model("ec2")
    parsed = {}
    ec2_actions = device.actions[2:]  # The first two went to the device's own API.
    for request, action in zip(device.ec2.calls, ec2_actions, strict=True):
        response = {"status_code": 200, "headers": {}, "body": device._answer_ec2(request).body}
        parsed |= botocore.parsers.create_parser("ec2").parse(response, model.operation_model(action).output_shape)
        device.actions.pop()
    assert (parsed["Images"], parsed["KeyPairs"]) == ([{"ImageId": "ami-ubuntu"}], [{"KeyName": "ops"}])
    assert parsed["InstanceTypes"] == [{"InstanceType": "sbe-c.xlarge", "VCpuInfo": {"DefaultVCpus": 4}}]


def test_a_device_has_neither_a_name_nor_a_link_local_multicast_or_unspecified_address():
    """A rule about text: nothing is dialled."""
    texts = ["127.0.0.1", "::1", "localhost", "169.254.7.7", "::ffff:169.254.7.7", "fe80::7", "0.0.0.0", "224.0.0.7"]
    assert list(filter(may_be_dialled, texts)) == ["127.0.0.1", "::1"]


def test_an_address_is_in_use_if_it_accepts_or_refuses_and_free_if_it_is_silent(monkeypatch):
    def in_use(edits=None):
        config = load_config(edited(ENDPOINT_ON_LOOPBACK | (edits or {})))
        return bool(list(check_address(config)))

    with socket.socket() as server:
        # A port that is bound, and does not listen yet, refuses connections.
        server.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DEADHEAD_SNOW_PROBE_PORT", str(server.getsockname()[1]))
        assert in_use()
        assert not in_use({"cluster./metadata.annotations": {"anywhere.eks.amazonaws.com/skip-ip-check": "true"}})
        server.listen(0)
        assert in_use()
        assert not in_use()  # That connection has filled the backlog, so this one gets no answer.


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_open_the_device(device, tmp_path, encoding):
    for path in (tmp_path / "snow-credentials.ini", tmp_path / "snow-certificates.pem"):
        path.write_text(f"# Gerät 1\n{path.read_text()}", encoding, newline="\r\n")
    assert check() == []


def test_the_key_pair_is_made_once_and_never_replaced(tmp_path):
    path = Path(tmp_path, "edge", "eks-a-id_rsa")
    assert ensure_key_pair(path) == ensure_key_pair(path) == path.with_suffix(".pub").read_text().strip()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text("notes")
    with pytest.raises(InvalidInput, match="not an RSA private key"):
        ensure_key_pair(path)
    assert path.read_text() == "notes"
