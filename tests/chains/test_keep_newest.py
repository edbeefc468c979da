"""A rule with `keepNewest` leaves the newest objects of each group, whatever else goes on."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, MINUTE
from deadhead.kube.objects import CONFIG_MAP
from deadhead.sandbox.admin import in_parallel
from tests.chains.safety.objects import by_name, is_list_of
from tests.harness import outcomes
from tests.helm import wait_for_the_next_second
from tests.proxy import status_reply

BY_BUILD_TIME = {"since": "object.metadata.annotations.built", "groupBy": "object.metadata.labels.app"}


@pytest.fixture
def build(plant):
    """Give a function that creates the ConfigMap APP-YEAR, which says that it was built in that year."""

    def build(app, year, annotations=None, **metadata):
        annotations = {"built": f"{year}-01-01T00:00:00Z", **(annotations or {})}
        return plant(f"{app}-{year}", **{"labels": {"app": app}, **metadata}, annotations=annotations)

    return build


@pytest.fixture
def left(admin, namespace):
    return lambda: admin.names(CONFIG_MAP, namespace)


def test_the_newest_of_each_group_stay_and_explain_says_why(system, namespace, rule, build, sweep, left):
    for app, year in [("a", 2003), ("a", 2002), ("a", 2001), ("b", 2000)]:
        build(app, year)
    build("none", 1999, labels={})
    system.serve(rules=[rule(keepNewest=2, **BY_BUILD_TIME)])

    status = sweep()

    assert left() == ["a-2002", "a-2003", "b-2000", "none-1999"]
    assert "it is not among the newest 2 of its group (a-2003, a-2002)" in by_name(status)["a-2001"].reason
    assert "rule r fails on it: `groupBy`" in by_name(status)["none-1999"].reason
    [explained] = system.cli("explain", "cm/a-2002", "-n", namespace, "-o", "json").json["results"]
    assert "it is among the newest 2 of its group, in which only a-2003 is newer" in explained["reason"]


def test_without_since_the_newest_go_by_creation_and_one_that_is_terminating_does_not_count(
    system, admin, rule, plant, sweep, left
):
    plant("oldest")
    wait_for_the_next_second()
    plant("middle")
    wait_for_the_next_second()
    admin.delete(plant("terminating", finalizers=["example.com/hold"]))
    system.serve(rules=[rule(keepNewest=1)])

    sweep()

    assert left() == ["middle", "terminating"]


def test_a_group_that_cannot_be_listed_loses_nothing(system, admin, namespace, rule, build, proxy, later):
    old = build("a", 2001)
    build("a", 2002)
    proxy.intercept = lambda call: status_reply(403) if is_list_of(call, "configmaps") else None
    system.serve(rules=[rule(keepNewest=1, **BY_BUILD_TIME)], protect={"ignoreUnlistable": ["*"]}, via=proxy)

    status = system.do("object.expire", namespace=namespace, name="a-2001", params={"kind": "ConfigMap"})

    assert outcomes(status) == {"a-2001": "blocked"}
    assert by_name(status)["a-2001"].cause == "forbidden:configmaps"
    proxy.intercept = lambda _: None
    later(11 * MINUTE)
    assert not admin.get(old)


def test_the_group_is_listed_again_before_the_deletion(system, admin, namespace, rule, build, proxy, left):
    build("a", 2001)
    newer = build("a", 2002)

    def delete_the_newer_after_the_first_list(call):
        if is_list_of(call, "configmaps") and admin.get(newer):
            reply = proxy.forward(call)
            admin.delete(newer)
            return reply
        return None

    proxy.intercept = delete_the_newer_after_the_first_list
    system.serve(rules=[rule(keepNewest=1, **BY_BUILD_TIME)], via=proxy)

    status = system.do("object.expire", namespace=namespace, name="a-2001", params={"kind": "ConfigMap"})

    assert outcomes(status) == {"a-2001": "kept"}
    assert left() == ["a-2001"]


def test_what_another_rule_or_a_ttl_is_deleting_counts_as_nobodys_newer(system, namespace, rule, build, sweep, left):
    build("a", 2005, labels={"app": "a", "broken": "yes"})
    build("a", 2004, annotations={"janitor/expires": "2020-01-01"})
    for year in (2003, 2002, 2001):
        build("a", year)
    system.serve(
        rules=[rule(keepNewest=2, **BY_BUILD_TIME), rule(name="broken", selector="broken")],
        ttl={"includeNamespaces": [namespace], "includeResources": ["configmaps"]},
    )
    system.worker()

    sweep()

    assert left() == ["a-2002", "a-2003"]


def test_a_batch_shares_its_list(system, rule, build, proxy, sweep, left):
    in_parallel(lambda year: build("a", year), range(1971, 2021))
    system.serve(rules=[rule(keepNewest=1, **BY_BUILD_TIME)], via=proxy)

    sweep()

    assert left() == ["a-2020"]
    assert sum(is_list_of(call, "configmaps") for call in proxy.calls) < 15


@pytest.mark.parametrize("departure", ["deleted", "terminating", "relabelled"])
def test_a_new_object_gives_the_older_one_a_time_and_its_departure_takes_that_away(
    system, admin, rule, build, departure
):
    def scheduled():
        return [record.place.name for record in system.ledger.objects.listed({})]

    build("a", 2101)
    system.serve(rules=[rule(keepNewest=1, when="has(object.metadata.labels.app)", after=f"{DAY}s", **BY_BUILD_TIME)])
    watcher = system.watcher()
    watcher.wait_until(lambda: not watcher.watcher.readiness())
    system.rest()
    assert scheduled() == []

    newer = build("a", 2102, finalizers=["example.com/hold"] if departure == "terminating" else [])
    wait_for(lambda: scheduled() == ["a-2101"], "the older one to get a time")
    system.rest()

    if departure == "relabelled":
        admin.patch(newer, {"metadata": {"labels": {"app": None, "other": "yes"}}})
    else:
        admin.delete(newer)
    wait_for(lambda: scheduled() == [], "the older one to lose its time")
