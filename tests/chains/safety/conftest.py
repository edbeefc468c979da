"""Fixtures for the tests of the safety contract, which docs/safety-contract.md states."""

import pytest

from deadhead.kube.objects import NAMESPACE
from tests.chains.safety.objects import CLAIM_SPEC, references


@pytest.fixture
def make(admin, namespace):
    """Give a function that creates an object of any kind in the test's namespace, and returns it.

    `make("child", parent, kind="ServiceAccount")` gets an owner reference to `parent`. A claim gets a valid spec by
    itself. Other keywords go into the metadata.
    """

    def make(name, *owning_objects, kind="ConfigMap", api_version="v1", spec=None, **metadata):
        metadata = {"namespace": namespace, "name": name, "ownerReferences": references(*owning_objects)} | metadata
        obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
        if spec:
            obj["spec"] = spec
        elif kind == "PersistentVolumeClaim":
            obj["spec"] = CLAIM_SPEC
        return admin.create(obj)

    return make


@pytest.fixture
def namespace_object(admin, namespace):
    """Give the test's Namespace as an object, for a test that marks it or has it deleted."""
    return admin.cluster.get(NAMESPACE, None, namespace)


@pytest.fixture
def ttl(namespace):
    """Give a `ttl` section that covers the test's Namespace and its ConfigMaps."""
    return {"includeNamespaces": [namespace], "includeResources": ["configmaps", "namespaces"]}


@pytest.fixture
def stale_shoots(namespace):
    """Give a `shoots` section under which every shoot in the test's namespace is stale at once."""
    return {"namespaces": [namespace], "maxAge": "1ms"}


@pytest.fixture
def planned(system):
    """Give a function that runs `deadhead plan`, and returns its results by their objects' names."""

    def planned():
        return {result["name"]: result for result in system.cli("plan", "-o", "json").json["results"]}

    return planned
