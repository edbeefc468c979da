"""The sandbox as fixtures. Servers start at first use and serve the whole run; each test has its own namespace."""

import os
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from deadhead.ledger import Ledger
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden
from deadhead.sandbox.redis_server import RedisServer
from tests.harness import System
from tests.proxy import FaultProxy

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """What a test needs is fetched, so a skip is a failure unless its reason starts with "unavoidable"."""
    report = yield
    if report.skipped and not report.longrepr[2].startswith("Skipped: unavoidable"):
        report.outcome, report.longrepr = "failed", f"this skip could have been avoided: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    """No test can find the user's own cluster, Redis or policy."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        theirs = ("DEADHEAD_", "KUBERNETES_", "EKSA_", "FLOWER_", "CELERY_")
        for name in [name for name in os.environ if name.startswith(theirs)]:
            patch.delenv(name)
        patch.setenv("KUBECONFIG", str(folder / "no-kubeconfig"))
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        yield


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    """An API server with the Gardener stand-in and an audit log, and no controllers."""
    with ControlPlane(tmp_path_factory.mktemp("plane"), audit=True) as plane:
        install_garden(plane.admin)
        yield plane


@pytest.fixture(scope="session")
def managed_plane(tmp_path_factory):
    """A second API server, with the real controller manager."""
    with ControlPlane(tmp_path_factory.mktemp("managed"), controllers=True, audit=True) as plane:
        yield plane


@pytest.fixture
def admin(plane):
    return plane.admin


@pytest.fixture
def namespace(admin):
    return admin.namespace(f"test-{secrets.token_hex(4)}")


@pytest.fixture
def proxy(plane):
    with FaultProxy(plane) as proxy:
        yield proxy


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
def ledger(redis_server):
    return Ledger.open(redis_server.url)


@pytest.fixture
def system(plane, redis_server, tmp_path):
    with ExitStack() as stack:
        yield System(plane, redis_server.url, tmp_path, stack)


@pytest.fixture(scope="session")
def upstream_data():
    """Upstream's CRDs, schema and golden files, which are not part of this project."""
    folder = Path(os.environ.get("UPSTREAM_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("unavoidable: upstream's CRDs and golden files are absent: set UPSTREAM_DATA to their folder")
    return folder
