import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.contract import Watch
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SECRET
from deadhead.sandbox.web import Reply
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy, general
from producers.watcher import reflector as reflector_module
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector
from tests.proxy import status_reply

WATCH = Watch(SECRET, Event(action="object.expire", cluster="default"))


@pytest.fixture
def follow(ledger):
    loop, started = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def start(watch, kubeconfig, changed, settings):
        cluster = Cluster.connect("default", kubeconfig).on_event_loop()
        policy = Policy(mode="enforce", pods={}, ttl={}, watch=settings)
        started.append((cluster, Reflector(watch, cluster, policy, Publisher(ledger), changed)))
        return started[-1][1]

    async def stop():
        for cluster, reflector in started:
            reflector.stop()
            await asyncio.wait([reflector.task])
            await cluster.close()

    def follow(watch, kubeconfig, changed=None, resync="100ms"):
        settings = general.Watch(resync=resync) if resync else general.Watch.model_construct(set(), resync=0.5)
        return asyncio.run_coroutine_threadsafe(start(watch, kubeconfig, changed, settings), loop).result()

    yield follow
    asyncio.run_coroutine_threadsafe(stop(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.mark.parametrize("optional", [True, False])
def test_a_forbidden_kind_fails_readiness_unless_it_is_optional(follow, plane, optional):
    reflector = follow(replace(WATCH, optional=optional), plane.kubeconfig_for("guest"))
    wait_for(lambda: "forbidden" in reflector.problem and bool(reflector.unready) != optional, "the refusal")


def test_a_kind_that_cannot_be_watched_is_swept_again_and_again(follow, proxy, ledger):
    lists = threading.Semaphore(0)
    unwatchable = replace(SECRET, verbs=frozenset({"list", "delete"}))
    follow(replace(WATCH, resource=unwatchable, resyncs=False), proxy.kubeconfig, lists.release)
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
    assert opened[2] - opened[0] >= 2 and all("watch" in call.query for call in proxy.calls[1:])


def test_a_kind_with_no_resource_version_and_no_uid_is_listed_again_and_again(follow, proxy):
    lists = threading.Semaphore(0)
    proxy.intercept = lambda _: Reply(body={"items": [{"metadata": {"name": "a", "namespace": "b"}}]})
    reflector = follow(replace(WATCH, resyncs=False), proxy.kubeconfig, lists.release)
    assert all(lists.acquire(timeout=30) for _ in range(3)) and not reflector.problem


@pytest.mark.parametrize(
    ("overdue", "safety_sweep", "again"), [(False, 3600, False), (True, 3600, True), (False, 0, True)]
)
def test_by_default_an_unbroken_watch_is_listed_again_only_for_overdue_work_or_the_safety_sweep(
    follow, proxy, admin, namespace, monkeypatch, overdue, safety_sweep, again
):
    monkeypatch.setattr(reflector_module, "SAFETY_SWEEP", (safety_sweep, safety_sweep))
    monkeypatch.setattr("deadhead.kube.async_cluster.LEAST_GRACE", 60)
    admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": "a"}})
    watch = replace(WATCH, namespace=namespace, change_key=lambda _: 1, overdue=lambda _: overdue)

    follow(watch, proxy.kubeconfig, resync=None)

    wait_for(lambda: sum("watch" in call.query for call in proxy.calls) >= 3, "three periods")
    assert (sum("watch" not in call.query for call in proxy.calls) > 1) == again
