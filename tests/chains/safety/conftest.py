import pytest

from deadhead.kube.objects import NAMESPACE
from tests.chains.safety.objects import CLAIM_SPEC, references


@pytest.fixture
def make(admin, namespace):
    """Creates an object in the test's namespace, owned by `owners`."""

    def make(name, *owners, kind="ConfigMap", api_version="v1", spec=None, **metadata):
        metadata = {"namespace": namespace, "name": name, "ownerReferences": references(*owners)} | metadata
        spec = spec or (CLAIM_SPEC if kind == "PersistentVolumeClaim" else None)
        body = {"spec": spec} if spec else {}
        return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

    return make


@pytest.fixture
def home(admin, namespace):
    """The test's Namespace, as an object."""
    return admin.cluster.get(NAMESPACE, None, namespace)


@pytest.fixture
def ttl(namespace):
    return {"includeNamespaces": [namespace], "includeResources": ["configmaps", "namespaces"]}


@pytest.fixture
def planned(system):
    """Runs `deadhead plan`, and returns its results by name."""

    def planned():
        return {result["name"]: result for result in system.cli("plan", "-o", "json").json["results"]}

    return planned
