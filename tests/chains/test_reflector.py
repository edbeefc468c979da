"""A reflector resumes its watch where it can, and lists again only where that is needed."""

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
    """Return a function that starts a reflector, on an event loop in another thread.

    Its `on_change` is called after each list and each watch event. With `resync=None`, the policy leaves `watch.resync`
    unset, though its default is shortened to half a second.
    """
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    started = []

    async def start(watch, kubeconfig, on_change, settings):
        cluster = Cluster.connect("default", kubeconfig).async_client()
        policy = Policy(mode="enforce", pods={}, ttl={}, watch=settings)
        reflector = Reflector(watch, cluster, policy, Publisher(ledger, lambda _name: False), on_change)
        started.append((cluster, reflector))
        return reflector

    async def stop_all():
        for cluster, reflector in started:
            reflector.stop()
            await asyncio.wait([reflector.task])
            await cluster.close()

    def follow(watch, kubeconfig, on_change=None, resync="100ms"):
        settings = general.Watch(resync=resync) if resync else general.Watch.model_construct(set(), resync=0.5)
        return asyncio.run_coroutine_threadsafe(start(watch, kubeconfig, on_change, settings), loop).result()

    yield follow
    asyncio.run_coroutine_threadsafe(stop_all(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def is_a_watch(request):
    return "watch" in request.query


def assert_three_lists_happen(lists):
    """Wait until a semaphore has been released three times."""
    for _ in range(3):
        assert lists.acquire(timeout=30)


@pytest.mark.parametrize("optional", [True, False])
def test_a_forbidden_kind_fails_readiness_unless_it_is_optional(follow, plane, optional):
    reflector = follow(replace(WATCH, optional=optional), plane.kubeconfig_for("guest"))

    def has_reported_the_refusal():
        is_ready = not reflector.readiness_problem
        return "forbidden" in reflector.problem and is_ready == optional

    wait_for(has_reported_the_refusal, "the refusal")


def test_a_kind_that_cannot_be_watched_is_swept_again_and_again(follow, proxy, ledger):
    lists = threading.Semaphore(0)
    unwatchable = replace(SECRET, verbs=frozenset({"list", "delete"}))

    follow(replace(WATCH, resource=unwatchable, relists_on_resync=False), proxy.kubeconfig, lists.release)

    assert_three_lists_happen(lists)
    assert ledger.stream.backlog() >= 3
    assert not any(is_a_watch(call) for call in proxy.calls)


@pytest.mark.parametrize("in_the_stream", [False, True])
def test_a_throttled_watch_waits_and_resumes_without_a_list(follow, proxy, namespace, in_the_stream):
    status = {"code": 429, "details": {"retryAfterSeconds": 1}}
    error_event = json.dumps({"type": "ERROR", "object": status}).encode() + b"\n"
    opened_at = []

    def throttle_watches(request):
        if not is_a_watch(request):
            return None
        opened_at.append(time.monotonic())
        return Reply(chunks=[error_event]) if in_the_stream else status_reply(429, Retry_After="1")

    proxy.intercept = throttle_watches

    follow(replace(WATCH, namespace=namespace), proxy.kubeconfig, resync="1h")

    wait_for(lambda: len(opened_at) >= 3, "three watches")
    assert opened_at[2] - opened_at[0] >= 2  # It has waited twice, for at least a second.
    _first_list, *later_calls = proxy.calls
    assert all(is_a_watch(call) for call in later_calls)


def test_a_kind_with_no_resource_version_and_no_uid_is_listed_again_and_again(follow, proxy):
    lists = threading.Semaphore(0)
    proxy.intercept = lambda _: Reply(body={"items": [{"metadata": {"name": "a", "namespace": "b"}}]})

    reflector = follow(replace(WATCH, relists_on_resync=False), proxy.kubeconfig, lists.release)

    assert_three_lists_happen(lists)
    assert not reflector.problem


@pytest.mark.parametrize(
    ("overdue", "safety_sweep", "lists_again"), [(False, 3600, False), (True, 3600, True), (False, 0, True)]
)
def test_by_default_an_unbroken_watch_is_listed_again_only_for_overdue_work_or_the_safety_sweep(
    follow, proxy, admin, namespace, monkeypatch, overdue, safety_sweep, lists_again
):
    monkeypatch.setattr(reflector_module, "SAFETY_SWEEP", (safety_sweep, safety_sweep))
    # On a busy machine a watch may end late. It must not count as broken, since that would cause a list.
    monkeypatch.setattr("deadhead.kube.async_cluster.LEAST_GRACE", 60)
    admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": "a"}})
    watch = replace(WATCH, namespace=namespace, change_key=lambda _: 1, is_overdue=lambda _: overdue)

    follow(watch, proxy.kubeconfig, resync=None)

    wait_for(lambda: sum(is_a_watch(call) for call in proxy.calls) >= 3, "three periods")
    lists = [call for call in proxy.calls if not is_a_watch(call)]
    assert (len(lists) > 1) == lists_again
