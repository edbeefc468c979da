"""Deadhead stops deleting a name that something has made again three times in a day."""

import pytest

from deadhead.base.times import HOUR
from deadhead.kube import writes
from deadhead.kube.objects import CONFIG_MAP
from tests.harness import outcomes
from tests.helm import deployment


@pytest.fixture
def make_again(admin, namespace):
    """Give a function by which an operator creates a Deployment whose one pod has a core."""
    manifest = deployment("web", namespace=namespace)
    manifest["spec"]["template"]["spec"]["containers"] = [
        {"name": "app", "image": "example/app:1", "resources": {"requests": {"cpu": "1"}}}
    ]

    def make_again():
        created = writes.create(admin.cluster, admin.resource_of(manifest), manifest, "shop-operator")
        return admin.set_status(created, {"replicas": 1, "readyReplicas": 1})

    return make_again


@pytest.fixture
def expire(system, namespace):
    def expire(**params):
        return system.do("object.expire", namespace=namespace, name="web", params={"kind": "Deployment", **params})

    return expire


def freed_cpu(system):
    return system.cli("report", "-o", "json").json["totals"]["freed"]["cpuMillicores"]


def test_the_third_comeback_stays_names_its_maker_and_saves_nothing(system, admin, rule, make_again, expire):
    system.serve(rules=[rule(kinds=["Deployment"], allowEarly=True)])
    for count in (1, 2):
        make_again()
        assert outcomes(expire()) == {"web": "deleted"}
        assert freed_cpu(system) == 1000 * count
    make_again()
    assert outcomes(expire()) == {"web": "deleted"}

    back = make_again()

    [result] = expire().results
    assert (result.outcome, result.cause) == ("blocked", "comes-back")
    assert "by shop-operator" in result.reason
    assert system.cli("plan", "-o", "json").outcomes == {"web": "blocked"}
    assert freed_cpu(system) == 0
    system.skip(48 * HOUR)
    assert outcomes(expire()) == {"web": "blocked"}
    assert outcomes(expire(now=True)) == {"web": "deleted"}
    assert not admin.get(back)


def test_a_name_that_comes_back_more_slowly_is_deleted_each_time(system, admin, namespace, rule, plant, sweep):
    system.serve(rules=[rule()])
    for _comeback in range(4):
        plant()
        assert outcomes(sweep()) == {"a": "deleted"}
        system.skip(13 * HOUR)
    assert admin.names(CONFIG_MAP, namespace) == []
