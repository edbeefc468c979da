"""Keeps the unit tests from using a server or a tool, which `make unit` would have to fetch."""

import pytest

from deadhead.base import binaries

SERVER_FIXTURES = {"plane", "managed_plane", "redis_server"}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    servers = SERVER_FIXTURES.intersection(item.fixturenames)
    assert not servers, f"this test uses {', '.join(servers)}, so it belongs in tests/chains/"


@pytest.fixture(autouse=True)
def _nothing_can_be_fetched(monkeypatch):
    """A test that asks for a program, such as kubectl, fails. It belongs in tests/chains/ too."""
    monkeypatch.setattr(binaries, "_GROUPS", ())
