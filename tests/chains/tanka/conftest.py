import pytest

from tests.environments import Env


@pytest.fixture
def env(system, admin, namespace):
    return Env(system, admin, namespace)
