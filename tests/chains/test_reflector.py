import threading
from dataclasses import replace

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.contract import Watch
from deadhead.features.expiry.scopes import due_event
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SECRET
from deadhead.schema.policy import Policy
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector

WATCH = Watch(SECRET, due_event("default"))


@pytest.fixture
def follow(ledger):
    started = []

    def follow(watch, kubeconfig, changed=None):
        cluster = Cluster.connect("default", kubeconfig)
        policy = Policy.model_validate({"watch": {"resync": "100ms"}})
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
