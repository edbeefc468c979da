"""A module that writes past the guard, or that breaks the layers around features, must not pass `make lint`."""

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

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

# Each import that would lead to a write, with the end of the name of the import contract that forbids it.
FORBIDDEN_IMPORTS = {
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
    """A function that adds one module to a copy of the source, and runs a linter on that copy."""
    for package in ("deadhead", "producers", "workers"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    def lint(source, tool, *arguments, path="workers/chains/rogue.py"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(source)
        # With so many columns, the name of a contract is not wrapped.
        env = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
        return subprocess.run([BIN / tool, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)

    return lint


@pytest.fixture
def lint_imports(lint):
    return lambda source, **options: lint(source, "lint-imports", "--no-cache", **options)


def test_no_import_leads_to_a_write(lint_imports):
    assert lint_imports("").returncode == 0, "a module that imports nothing passes"

    for source, broken_contract in FORBIDDEN_IMPORTS.items():
        linter = lint_imports(source)
        assert linter.returncode == 1, source
        assert broken_contract in linter.stdout, source


def test_a_new_feature_is_under_the_contracts_without_being_named_in_them(lint_imports):
    new_feature = "deadhead/features/rogue/__init__.py"

    imports_the_contract = lint_imports("from deadhead.features.contract import Feature\n", path=new_feature)
    assert imports_the_contract.returncode == 0

    imports_another_feature = lint_imports("from deadhead.features import pods\n", path=new_feature)
    assert "their contract BROKEN" in imports_another_feature.stdout

    imported_by_the_engine = lint_imports("from deadhead.features import rogue\n", path="workers/engine/rogue.py")
    assert "names none BROKEN" in imported_by_the_engine.stdout


@pytest.mark.parametrize("call", ["cluster._transport.request", "broker._request", "provisioner._ask", "device._ec2"])
def test_no_private_member_of_a_client_leads_to_a_write(lint, call):
    client, _, _ = call.partition(".")

    linter = lint(f"def rogue({client}):\n    {call}('DELETE', '/')\n", "ruff", "check")

    assert linter.returncode == 1
    assert "SLF001" in linter.stdout, "Ruff's rule against the use of private members"


def public_names(client_class):
    return {name for name in dir(client_class) if not name.startswith("_")}


def test_the_clients_offer_nothing_but_reads():
    """Any module may use these clients. So a new public member has to be listed here, once it is seen to only read."""
    assert public_names(Cluster) == {
        "out_of_service",
        "kubeconfig_context",
        "allows",
        "may_create",
        "proxied_cluster",
        "confirm_not_installed",
        "connect",
        "context",
        "context_in_use",
        "default_namespace",
        "discovery",
        "find",
        "fingerprint",
        "get",
        "has_fingerprint",
        "has_answered_within",
        "has_hidden_secrets",
        "is_a_viewer",
        "note_overdue_probe",
        "with_context",
        "identity",
        "is_live",
        "live",
        "list",
        "async_client",
        "owning_object",
        "cap_at_server_time",
        "probe",
        "read",
        "request_credentials",
        "resource",
        "schema",
        "server",
        "share_rate",
        "server_time",
        "dry_run_create",  # This is a server-side dry run, and so is the next.
        "dry_run_patch",
        "unparsed",
        "version",
        "watch",
        "describe_target",
        "with_issued_credentials",
    }
    assert public_names(Broker) == {"instances", "progress"}
    assert public_names(Provisioner) == {"last_operation", "progress"}
    assert public_names(Device) == {"has_image", "has_key", "instance_types", "describe"}
    # `dir` of the class does not show the attributes of an instance.
    assert not hasattr(Cluster.connect("any", None), "transport")
