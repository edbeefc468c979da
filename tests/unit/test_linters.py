"""A module that writes past the guard must not pass `make lint`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.provisioner import Provisioner
from deadhead.features.snow.devices import Device
from deadhead.kube.cluster import Cluster

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
ROGUES = {
    "from deadhead.kube import writes\n": "Only the guard writes BROKEN",
    "from deadhead.features.shoots.kyma import writes\n": "Only the guard writes BROKEN",
    "from deadhead.features.snow import writes\n": "Only the guard writes BROKEN",
    "from deadhead.monitoring import writes\n": "Only the guard writes BROKEN",
    "from deadhead.kube.transport import Transport\n": "requests to a cluster BROKEN",
    "from deadhead.features.shoots.kyma.service import Service\n": "requests to Kyma BROKEN",
    "import deadhead.base.http\n": "an HTTP client BROKEN",
    "import pycurl\n": "one HTTP library BROKEN",
}


@pytest.fixture
def lint(tmp_path):
    for package in ("deadhead", "producers", "workers"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    def lint(source, tool, *arguments, path="workers/chains/rogue.py"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(source)
        env = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
        done = subprocess.run([BIN / tool, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout

    return lint


def test_no_import_leads_to_a_write(lint):
    assert lint("", "lint-imports", "--no-cache")[0] == 0
    for source, complaint in ROGUES.items():
        status, output = lint(source, "lint-imports", "--no-cache")
        assert status == 1 and complaint in output, source


def test_a_new_feature_is_under_the_contracts_without_being_named_in_them(lint):
    def lint_imports(path, source):
        return lint(source, "lint-imports", "--no-cache", path=path)

    new_feature = "deadhead/features/rogue/__init__.py"
    assert lint_imports(new_feature, "from deadhead.features.contract import Feature\n")[0] == 0
    assert "their contract BROKEN" in lint_imports(new_feature, "from deadhead.features import pods\n")[1]
    assert "names none BROKEN" in lint_imports("workers/engine/rogue.py", "from deadhead.features import rogue\n")[1]


@pytest.mark.parametrize("call", ["cluster._transport.request", "broker._request", "provisioner._ask", "device._ec2"])
def test_no_private_member_does(lint, call):
    status, output = lint(f"def rogue({call.partition('.')[0]}):\n    {call}('DELETE', '/')\n", "ruff", "check")
    assert status == 1 and "SLF001" in output


def test_the_clients_offer_nothing_but_reads():
    offered = {each: {name for name in dir(each) if name[0] != "_"} for each in (Cluster, Broker, Provisioner, Device)}
    cluster = {"connect", "behind", "server", "context", "allows", "time", "passed", "fingerprint", "has_fingerprint"}
    reads = {"read", "get", "list", "version", "watch", "discovery", "resource", "owner", "whereabouts", "try_patch"}
    cluster |= {
        "absent",
        "confirm_not_installed",
        "unparsed",
        "with_issued",
        "share_rate",
        "on_event_loop",
        "probe",
        "request_credentials",
        "default_namespace",
        "find",
        "identity",
        "is_live",
        "schema",
        "access",
        "context_in_use",
    }
    assert offered == {
        Cluster: cluster | reads,
        Broker: {"instances", "progress"},
        Provisioner: {"last_operation", "progress"},
        Device: {"has_image", "has_key", "instance_types", "describe"},
    }
    assert not hasattr(Cluster.connect("any", None), "transport")
