"""Keeps the unit tests from starting a server, which `make unit` would have to fetch."""

import pytest

SERVER_FIXTURES = {"plane", "managed_plane", "redis_server"}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    servers = SERVER_FIXTURES.intersection(item.fixturenames)
    assert not servers, f"this test uses {', '.join(servers)}, so it belongs in tests/chains/"
