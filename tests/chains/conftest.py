import secrets
from contextlib import ExitStack

import pytest

from deadhead import Client
from deadhead.kube.objects import CRD, Resource
from tests.in_process import InProcess
from tests.receivers import Hooks


@pytest.fixture
def system(plane, redis_server, tmp_path):
    with ExitStack() as stack:
        yield InProcess(plane, redis_server.url, tmp_path, stack)


@pytest.fixture
def hooks(tmp_path):
    with Hooks(tmp_path) as hooks:
        yield hooks


@pytest.fixture
def client(system):
    with Client(system.env["DEADHEAD_REDIS_URL"], sender="portal") as client:
        yield client


@pytest.fixture
def rule(namespace):
    return lambda **keys: {"name": "r", "kinds": ["cm"], "namespaces": [namespace], "after": "0s", **keys}


@pytest.fixture
def plant(admin, namespace):
    def plant(name="a", state="idle", **metadata):
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name, **metadata}}
        return admin.create(head | {"data": {"state": state}})

    return plant


@pytest.fixture
def sweep(system, namespace):
    return lambda: system.do("object.expire", namespace=namespace, params={"kind": "ConfigMap"})


@pytest.fixture
def later(system):
    def later(seconds):
        system.rest()
        system.skip(seconds)
        system.rest()

    return later


@pytest.fixture
def define(admin):
    """Makes namespaced kinds in API groups of their own."""
    made = []

    def define(kind):
        made.append(Resource(f"g{secrets.token_hex(4)}.example.com/v1", kind, f"{kind.lower()}s"))
        admin.define(made[-1])
        return made[-1]

    yield define
    for resource in made:
        if definition := admin.cluster.get(CRD, None, str(resource)):
            admin.delete(definition)
