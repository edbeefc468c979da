"""The fixtures that every test may use. Start here to write a test.

Choose the cheapest folder that can show what you want to show:

- `tests/unit/` needs no server.
- `tests/chains/` has a real API server and Redis. Its `system` runs the workers on threads, with a time source that
  the test moves (`tests/in_process.py`). `tests/chains/conftest.py` has more fixtures, and an example.
- `tests/e2e/` has the same servers. Its `system` runs Deadhead as separate processes (`tests/harness.py`).

An API server starts at its first use and serves all later tests of the same pytest process, and nothing tidies it up in
between. So put your objects in `namespace`, limit your policy to that, and give cluster-scoped objects names that
contain it. Redis is new for each test.

Other helpers: `tests/proxy.py` injects faults into the API server's replies, `tests/receivers.py` receives
notifications, and `tests/samples/` has a small case of each action's work.
"""

import os
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from deadhead.ledger import Ledger
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden
from deadhead.sandbox.kyma import BrokerStandIn, ProvisionerStandIn
from deadhead.sandbox.redis_server import RedisServer
from tests.harness import System
from tests.helm import Helm
from tests.proxy import FaultProxy

# Every run draws the same examples, and a busy machine fails no property. Hypothesis takes its seed from the source of
# the test function, so an edit to that function changes the examples.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

_SETTINGS_PREFIXES = ("DEADHEAD_", "KUBERNETES_", "EKSA_", "FLOWER_", "CELERY_")
"""The environment variables that could lead Deadhead to a real cluster, Redis or policy start with these."""

_LONG_FILES = (
    "chains/test_state_machine.py",
    "chains/helm/test_lost_workers.py",
    "worsening/test_in_memory.py",
    "worsening/test_keep_newest.py",
    "ledger/test_format.py",
    "chains/test_contract.py",
    "chains/safety/test_missing_evidence.py",
    "e2e/test_redis_faults.py",
    "e2e/compose/test_installed_chart.py",
    "e2e/console/test_forms.py",
    "e2e/guides/test_guides.py",
    "e2e/test_chaos.py",
    "e2e/test_upgrade.py",
    "e2e/test_scale.py",
    "e2e/test_contributing.py",
    "e2e/test_run.py",
    "e2e/test_redis_in_use.py",
    "e2e/test_sentinel.py",
    "e2e/test_resilience.py",
    "e2e/test_health.py",
    "e2e/test_story.py",
    "e2e/test_up.py",
)
"""The files that start first, in this order, so that a parallel run does not end with one of them on one core."""


def pytest_collection_modifyitems(items):
    """Move the long files to the front, and keep the order of all others."""
    ranks = {Path(__file__).parent / name: rank for rank, name in enumerate(_LONG_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Turn a skip into a failure, unless its reason starts with "unavoidable".

    The tests fetch the programs that they need, so any other skip hides a test that could have run.
    """
    report = yield
    if report.skipped:
        _file, _line, reason = report.longrepr
        if not reason.startswith("Skipped: unavoidable"):
            report.outcome = "failed"
            report.longrepr = f"this skip could have been avoided: {reason}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _isolate_from_the_user(tmp_path_factory):
    """Clear the environment, so that no test can find the user's own cluster, Redis or policy."""
    folder = tmp_path_factory.mktemp("home")
    users_settings = [name for name in os.environ if name.startswith(_SETTINGS_PREFIXES)]
    with pytest.MonkeyPatch.context() as patch:
        for name in users_settings:
            patch.delenv(name)
        patch.setenv("KUBECONFIG", str(folder / "no-kubeconfig"))
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _collect_less_garbage_in_go():
    """Have etcd, the API server, helm and kubectl use more memory, and so less of the processor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOGC", "400")
        yield


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """Give the usual control plane: an API server with an audit log and the Gardener stand-in.

    It has no controllers. So nothing collects dependents, a Deployment gets no pods, and a deleted Namespace stays
    terminating. `plane.writes(namespace)` tells from the audit log what Deadhead has written.
    """
    with ControlPlane(tmp_path_factory.mktemp("plane"), audit=True) as plane:
        install_garden(plane.admin)
        yield plane


@pytest.fixture(scope="session")
def managed_plane(tmp_path_factory):
    """Give a second control plane, which has the real controller manager and no Gardener stand-in.

    Use it where a controller must act, or as a second cluster. Pass it to `system.policy` as `via`, and create objects
    through `managed_plane.admin`: the fixtures `admin` and `namespace` belong to `plane`.
    """
    with ControlPlane(tmp_path_factory.mktemp("managed"), controllers=True, audit=True) as plane:
        yield plane


@pytest.fixture
def admin(plane):
    """Give the test's own client for `plane`, with every right. Use it to create objects and to see what is left."""
    return plane.admin


@pytest.fixture
def namespace(admin):
    """Create a Namespace on `plane` for this test alone, and give its name."""
    return admin.namespace(f"test-{secrets.token_hex(4)}")


@pytest.fixture
def helm(plane, namespace, tmp_path):
    """Give the real helm, which works in the test's namespace. See `tests/helm.py`."""
    return Helm(plane, namespace, tmp_path)


@pytest.fixture
def proxy(plane):
    """Give a `FaultProxy` in front of `plane`. Use it to count, delay or fail Deadhead's requests.

    Deadhead goes through it only under a policy that was written with `via=proxy`.
    """
    with FaultProxy(plane) as proxy:
        yield proxy


@pytest.fixture
def broker(admin):
    """Give a stand-in for Kyma's broker. It knows a shoot on `plane` once the test has passed that to `add`."""
    with BrokerStandIn(admin) as broker:
        yield broker


@pytest.fixture
def provisioner(admin):
    """Give a stand-in for Kyma's provisioner, which is used as `broker` is."""
    with ProvisionerStandIn(admin) as provisioner:
        yield provisioner


@pytest.fixture
def redis_server(tmp_path):
    """Give an empty Redis for this test alone. Ask for it by name to get its URL, or to kill and restart it."""
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
def ledger(redis_server):
    """Give a ledger on the test's Redis. Use it where no worker is needed; otherwise there is `system.ledger`."""
    return Ledger.open(redis_server.url)


@pytest.fixture
def system(plane, redis_server, tmp_path):
    """Give a `System`, which runs Deadhead as separate processes. Nothing runs until the test starts it.

    In `tests/chains/`, the fixture of this name gives an `InProcess` instead.
    """
    with ExitStack() as stack:
        yield System(plane, redis_server.url, tmp_path, stack)


@pytest.fixture(scope="session")
def upstream_data():
    """Give the folder with upstream's CRDs, schema and golden files, or skip the test if there is none.

    Those files are not part of this project. Use them to compare Deadhead with a program that it follows.
    """
    folder = Path(os.environ.get("UPSTREAM_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("unavoidable: upstream's CRDs and golden files are absent: set UPSTREAM_DATA to their folder")
    return folder
