import pytest

from tests.environments import Env, InProcess


@pytest.fixture
def system(plane, redis_server, tmp_path):
    return InProcess(plane, redis_server.url, tmp_path)


@pytest.fixture
def env(system, admin, namespace):
    return Env(system, admin, namespace)
