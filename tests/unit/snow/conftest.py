import socket

import pytest


@pytest.fixture
def no_network(monkeypatch):
    """Fail the test if it opens a socket or resolves a name."""
    for name in ("socket", "getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("validation used the network"))
