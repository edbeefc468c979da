import base64
import json

import pytest

from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED


@pytest.fixture
def member(managed_plane, namespace):
    """A second real API server, with the test's namespace."""
    managed_plane.admin.namespace(namespace)
    yield managed_plane
    for pod in managed_plane.admin.cluster.list(POD, namespace):
        managed_plane.admin.delete(pod)


@pytest.fixture
def evict(member, namespace):
    return lambda name: member.admin.pod(namespace, name, EVICTED)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "fleet").mkdir()
    return tmp_path / "fleet"


@pytest.fixture
def secret(admin, namespace):
    def secret(name, labels=None, annotations=None, **values):
        """Makes it, or changes its data."""
        texts = {key: each if isinstance(each, str) else json.dumps(each) for key, each in values.items()}
        data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        marks = {"labels": {"fleet": "true"} if labels is None else labels, "annotations": annotations}
        obj = {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name, **marks}}
        return admin.patch(obj, {"data": data}) if admin.get(obj) else admin.create(obj | {"data": data})

    return secret


@pytest.fixture
def secrets(namespace):
    return {"secrets": {"namespace": namespace, "selector": "fleet=true"}, "mode": "enforce"}


@pytest.fixture
def fleet(system):
    return lambda: {each["name"]: each for each in system.cli("clusters", "-o", "json").json["clusters"]}
