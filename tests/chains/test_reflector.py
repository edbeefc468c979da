import threading
from dataclasses import replace

import pytest

from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SECRET
from deadhead.policy import Watch
from deadhead.processes import wait_for
from deadhead.surveys import ttl_alarm
from producers.watcher.follower import Follower, Source
from producers.watcher.outlet import Outlet

SOURCE = Source("default", SECRET, ttl_alarm("default"), lambda _: None, lambda _: None)


@pytest.fixture
def follow(ledger):
    started = []

    def follow(source, kubeconfig):
        cluster = Cluster.connect("default", kubeconfig)
        started.append(Follower(source, cluster, Watch.model_validate({"resync": "100ms"}), ledger, Outlet(ledger)))
        started[-1].start()
        return started[-1]

    yield follow
    for follower in started:
        follower.stop()
        follower.join()


@pytest.mark.parametrize("optional", [True, False])
def test_a_forbidden_kind_is_an_obstacle_unless_it_is_optional(follow, plane, optional):
    follower = follow(replace(SOURCE, optional=optional), plane.kubeconfig_for("guest"))
    wait_for(lambda: "forbidden" in follower.problem and bool(follower.obstacle) != optional, "the refusal")


def test_a_kind_that_cannot_be_watched_is_swept_again_and_again(follow, proxy, ledger):
    lists = threading.Semaphore(0)
    unwatchable = replace(SECRET, verbs=frozenset({"list", "delete"}))
    follow(replace(SOURCE, resource=unwatchable, overdue=lambda _: False, stirred=lists.release), proxy.kubeconfig)
    assert all(lists.acquire(timeout=30) for _ in range(3))
    assert ledger.stream.backlog() >= 3
    assert not any("watch" in call.query for call in proxy.calls)
