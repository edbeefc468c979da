import json
import threading
import time
from dataclasses import replace

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.contract import Watch
from deadhead.features.expiry.scopes import due_event
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SECRET
from deadhead.sandbox.web import Reply
from deadhead.schema.policy import Policy
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector
from tests.proxy import status_reply

WATCH = Watch(SECRET, due_event("default"))


@pytest.fixture
def follow(ledger):
    started = []

    def follow(watch, kubeconfig, changed=None, resync="100ms"):
        cluster = Cluster.connect("default", kubeconfig)
        policy = Policy.model_validate({"watch": {"resync": resync}})
        started.append(Reflector(watch, cluster, policy, Publisher(ledger), changed))
        started[-1].start()
        return started[-1]

    yield follow
    for reflector in started:
        reflector.stop()
        reflector.join()


@pytest.mark.parametrize("optional", [True, False])
def test_a_forbidden_kind_fails_readiness_unless_it_is_optional(follow, plane, optional):
    reflector = follow(replace(WATCH, optional=optional), plane.kubeconfig_for("guest"))
    wait_for(lambda: "forbidden" in reflector.problem and bool(reflector.unready) != optional, "the refusal")


def test_a_kind_that_cannot_be_watched_is_swept_again_and_again(follow, proxy, ledger):
    lists = threading.Semaphore(0)
    unwatchable = replace(SECRET, verbs=frozenset({"list", "delete"}))
    follow(replace(WATCH, resource=unwatchable, overdue=lambda _: False), proxy.kubeconfig, lists.release)
    assert all(lists.acquire(timeout=30) for _ in range(3))
    assert ledger.stream.backlog() >= 3
    assert not any("watch" in call.query for call in proxy.calls)


@pytest.mark.parametrize("in_the_stream", [False, True])
def test_a_throttled_watch_waits_and_resumes_without_a_list(follow, proxy, namespace, in_the_stream):
    status = {"code": 429, "details": {"retryAfterSeconds": 1}}
    event = json.dumps({"type": "ERROR", "object": status}).encode() + b"\n"
    opened = []

    def throttle(request):
        if "watch" in request.query:
            opened.append(time.monotonic())
            return Reply(chunks=[event]) if in_the_stream else status_reply(429, Retry_After="1")
        return None

    proxy.intercept = throttle
    follow(replace(WATCH, namespace=namespace), proxy.kubeconfig, resync="1h")
    wait_for(lambda: len(opened) >= 3, "three watches")
    assert opened[2] - opened[0] >= 2 and all("watch" in call.query for call in proxy.calls[2:])


def test_a_kind_with_no_resource_version_and_no_uid_is_listed_again_and_again(follow, proxy):
    lists = threading.Semaphore(0)
    proxy.intercept = lambda _: Reply(body={"items": [{"metadata": {"name": "a", "namespace": "b"}}]})
    reflector = follow(replace(WATCH, overdue=lambda _: False), proxy.kubeconfig, lists.release)
    assert all(lists.acquire(timeout=30) for _ in range(3)) and not reflector.problem
