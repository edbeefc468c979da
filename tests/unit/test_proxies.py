"""The proxy for a URL is chosen by Go's rules. `test_as_kubectl.py` compares more cases with kubectl itself."""

import pytest

from deadhead.base.proxies import normalise_proxy_url, proxy_for


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("https://api.corp.test", "corp.test", True),
        ("https://corp.test", "CORP.test", True),
        ("https://api.corp.test", "*.corp.test", True),
        ("https://api.corp.test", "*corp.test", False),
        ("https://corp.test", ".corp.test", False),
        ("https://api.corp.test", "corp.test:443", True),
        ("https://[fd00::1]:6443", "fd00::/8", True),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", True),
        ("https://[::1]:6443", "", True),
        ("https://localhost", "", True),
    ],
)
def test_loopback_and_whatever_no_proxy_covers_is_reached_directly(monkeypatch, url, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url) == ("" if direct else "http://proxy.test:3128")


def test_a_proxy_without_a_port_gets_the_default_port_of_its_scheme():
    assert normalise_proxy_url("http://me:pw@proxy.test/", "proxy-url") == "http://me:pw@proxy.test:80"
    assert normalise_proxy_url("http://proxy.test:", "proxy-url") == "http://proxy.test:80"
