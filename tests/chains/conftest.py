"""Fixtures for tests that run Deadhead on threads, against a real API server and Redis.

They add to those of `tests/conftest.py`. A typical test reads:

    def test_a_config_map_goes_after_an_hour(system, admin, rule, plant, sweep, later):
        obj = plant()
        system.serve(rules=[rule(after="1h")])

        sweep()

        assert admin.get(obj)
        later(HOUR + MINUTE)
        assert not admin.get(obj)

A test that something is kept usually has a second object, called `control`, which differs only in the point under
test. That the control goes proves that Deadhead has looked, and that the policy does delete such objects.
"""

import secrets
from contextlib import ExitStack

import pytest

from deadhead import Client
from deadhead.kube.objects import CRD, Resource
from tests.in_process import InProcess
from tests.receivers import Hooks


@pytest.fixture
def system(plane, redis_server, tmp_path):
    """Give an `InProcess` system. Nothing runs until the test starts it, usually with `system.serve(...)`."""
    with ExitStack() as stack:
        yield InProcess(plane, redis_server.url, tmp_path, stack)


@pytest.fixture
def hooks(tmp_path):
    """Give a server that receives notifications.

    Put `hooks.route("ops")` in the policy's `notify.routes`, and wait for a notice with `hooks.awaited("ops", topic)`.
    """
    with Hooks(tmp_path) as hooks:
        yield hooks


@pytest.fixture
def client(system):
    """Give the Python client, as the sender `portal`. Use it to act as a person, or to read records and reports."""
    with Client(system.env["DEADHEAD_REDIS_URL"], sender="portal") as client:
        yield client


@pytest.fixture
def rule(namespace):
    """Give a function that returns an entry for the policy's `rules`.

    By default the rule is called `r`, and deletes every ConfigMap in the test's namespace at once. Keywords add to
    its keys or replace them, as in `rule(after="1h", approval=True)`.
    """

    def rule(**keys):
        return {"name": "r", "kinds": ["cm"], "namespaces": [namespace], "after": "0s", **keys}

    return rule


@pytest.fixture
def plant(admin, namespace):
    """Give a function that creates a ConfigMap in the test's namespace, and returns it as the server has stored it.

    `state` becomes `data.state`, for a rule's `when` to read. Other keywords, such as `labels`, go into the metadata.
    """

    def plant(name="a", state="idle", **metadata):
        metadata = {"namespace": namespace, "name": name, **metadata}
        return admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"state": state}})

    return plant


@pytest.fixture
def sweep(system, namespace):
    """Give a function that has the TTLs and rules judge the namespace's ConfigMaps, and returns the settled status."""

    def sweep():
        return system.do("object.expire", namespace=namespace, params={"kind": "ConfigMap"})

    return sweep


@pytest.fixture
def later(system):
    """Give a function that lets some seconds pass at once, and returns when all that fell due has been done.

    It first waits for the work in hand, so that this happens at the earlier time. A worker must be running.
    """

    def later(seconds):
        system.rest()
        system.skip(seconds)
        system.rest()

    return later


@pytest.fixture
def define(admin):
    """Give a function that installs a CRD for a namespaced kind, and returns its `Resource`.

    Each kind gets an API group of its own, so tests can use the same names. The CRDs are deleted after the test.
    """
    resources = []

    def define(kind):
        resource = Resource(f"g{secrets.token_hex(4)}.example.com/v1", kind, f"{kind.lower()}s")
        resources.append(resource)
        admin.define(resource)
        return resource

    yield define
    for resource in resources:
        if definition := admin.cluster.get(CRD, None, str(resource)):
            admin.delete(definition)
