"""Fixtures for the tests about Helm releases, which the real helm installs."""

import pytest

RELEASES = {"apiVersion": "helm.sh/v3", "kind": "Release"}


@pytest.fixture
def rule(namespace):
    """Give a function that returns a rule which uninstalls every release in the test's namespace at once."""

    def rule(**keys):
        return {"name": "r", "kinds": ["releases.helm.sh"], "namespaces": [namespace], "after": "0s", **keys}

    return rule


@pytest.fixture
def sweep(system, namespace):
    """Give a function that has the namespace's releases judged, and returns the settled status."""
    return lambda: system.do("object.expire", namespace=namespace, params=RELEASES)
