"""An uninstall comes to the same end whichever of its writes a worker is lost at.

Each write gets two copies of a release, in namespaces of their own. One loses its worker just before that write, and
the other just after it. `tests/e2e/test_killed_uninstalls.py` kills a real process.
"""

import base64
import gzip
import json
import re
from collections import defaultdict
from itertools import product

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, SECRET, terminating
from deadhead.kube.transport import Transport
from deadhead.ledger.queue.job import LEASE
from tests.helm import config_map, hook, names_in

TEMPLATES = [
    config_map("first"),
    config_map("second"),
    hook(config_map("before"), "pre-delete", "hook-succeeded"),
    hook(config_map("after"), "post-delete", "hook-succeeded"),
]
RECORDS = ["sh.helm.release.v1.shop.v1", "sh.helm.release.v1.shop.v2"]
INSTALLED = {"ConfigMap/first", "ConfigMap/second", *(f"Secret/{record}" for record in RECORDS)}
WRITES_OF_A_RELEASE = [
    *("POST configmaps/before", f"PATCH secrets/{RECORDS[1]}", "DELETE configmaps/before"),
    *("DELETE configmaps/first", "DELETE configmaps/second"),
    *("POST configmaps/after", f"PATCH secrets/{RECORDS[1]}", "DELETE configmaps/after"),
    *(f"DELETE secrets/{record}" for record in RECORDS),
]


class WorkerLost(BaseException):
    """Ends a chain's thread. No handler catches it, so the step never ends and its lease runs out."""


class Writes:
    """Notes Deadhead's writes for each copy, and loses the worker where the test says. A fixture makes it."""

    def __init__(self, namespace):
        self.made = defaultdict(list)
        """By each copy's namespace, the writes that the cluster has accepted. Kubernetes Events are left out."""
        self.lose_at = {}
        """By each copy's namespace, `before` or `after` and the index of a write. An entry goes when it is used."""
        self._copy_pattern = re.compile(rf"{namespace}-(before|after)-\d+")

    def request(self, send, method, path, body):
        copy = self._copy_pattern.search(path)
        if method == "GET" or not copy or path.endswith("/events"):
            return send()
        namespace = copy[0]
        if method == "POST":
            path += f"/{body['metadata']['name']}"
        *_, plural, name = path.replace(namespace, "HOME").split("/")

        index = len(self.made[namespace])
        self._lose_the_worker_if_due(namespace, ("before", index))
        reply = send()
        self.made[namespace].append(f"{method} {plural}/{name}")
        self._lose_the_worker_if_due(namespace, ("after", index))
        return reply

    def _lose_the_worker_if_due(self, namespace, point):
        if self.lose_at.get(namespace) == point:
            del self.lose_at[namespace]
            raise WorkerLost


@pytest.fixture
def writes(admin, namespace, monkeypatch):
    writes = Writes(namespace)
    real_request = Transport.request

    def request(transport, method, path, query=None, body=None, **options):
        def send():
            return real_request(transport, method, path, query, body, **options)

        if transport is admin.transport or "dryRun" in (query or {}):
            return send()
        return writes.request(send, method, path, body)

    monkeypatch.setattr(Transport, "request", request)
    return writes


@pytest.fixture
def copy_release(admin, namespace, helm):
    """Give a function that makes a namespace with a copy of a release of two revisions. Helm would take much longer."""
    for _record in RECORDS:
        helm.deploy("shop", *TEMPLATES)
    originals = [
        *(admin.cluster.get(CONFIG_MAP, namespace, name) for name in ("first", "second")),
        *(admin.cluster.get(SECRET, namespace, record) for record in RECORDS),
    ]

    def copy_release(copy):
        admin.namespace(copy)
        for original in originals:
            obj = json.loads(json.dumps(original).replace(namespace, copy))
            del obj["metadata"]["resourceVersion"]
            if obj["kind"] == "Secret":
                body = gzip.decompress(base64.b64decode(base64.b64decode(obj["data"]["release"]))).decode()
                packed = gzip.compress(body.replace(namespace, copy).encode())
                obj["data"]["release"] = base64.b64encode(base64.b64encode(packed)).decode()
            admin.create(obj)

    return copy_release


@pytest.fixture(params=["Release", "Namespace"])
def kind(request):
    """Give the kind that the rule is about."""
    return request.param


@pytest.fixture
def expire(system, kind, copy_release):
    """Give a function that makes a copy and has it judged. It returns the event's id."""

    def expire(copy):
        copy_release(copy)
        place = {"name": copy} if kind == "Namespace" else {"namespace": copy, "name": "shop"}
        return system.send("object.expire", params={"kind": kind}, **place)

    return expire


def let_go(admin, namespace):
    """Wait until a Namespace is terminating, and then do what its controller would."""
    wait_for(lambda: terminating(admin.cluster.get(NAMESPACE, None, namespace)), f"{namespace} to be deleted", 60)
    leaving = admin.cluster.get(NAMESPACE, None, namespace)
    admin.transport.request("PUT", f"{NAMESPACE.path_of(leaving)}/finalize", body=leaving | {"spec": {}})


def test_another_worker_finishes_it_from_any_write(system, client, admin, namespace, rule, kind, expire, writes):
    expected_writes = WRITES_OF_A_RELEASE + (["DELETE namespaces/HOME"] if kind == "Namespace" else [])
    keys = {"kinds": ["Namespace"], "allowKinds": ["Namespace"], "uninstall": True} if kind == "Namespace" else {}
    system.serve(rules=[rule(namespaces=[f"{namespace}-*"], hooks="run", **keys)])
    events = {}

    for index in range(len(expected_writes)):
        pair = {f"{namespace}-{side}-{index}": (side, index) for side in ("before", "after")}
        writes.lose_at = dict(pair)
        events |= {copy: expire(copy) for copy in pair}
        wait_for(lambda: not writes.lose_at, f"the worker to be lost at {expected_writes[index]}", 60)

        system.stop_workers()
        system.skip(LEASE + 1)
        system.worker()
        for copy in pair:
            if kind == "Namespace":
                let_go(admin, copy)
        for copy in pair:
            system.settled(events[copy])

    for copy, event in events.items():
        assert writes.made[copy] == expected_writes, f"{copy} has left out or repeated a write, such as a hook's"
        assert names_in(admin, copy) == set(), copy
        assert [result.outcome for result in system.settled(event).results if result.kind == kind] == ["deleted"], copy
    assert system.ledger.limits.spent("objects", DAY) == len(events)
    reported = [(row.get("namespace") or row["name"], row["kind"]) for row in client.report()["deleted"]]
    assert sorted(reported) == sorted(product(events, {kind, "Release"}))

    for copy in events:
        target = [f"namespace/{copy}"] if kind == "Namespace" else ["release/shop", "-n", copy]
        assert system.cli("restore", *target).status == 0, copy
        assert names_in(admin, copy) == INSTALLED, copy
