"""A release whose uninstall has stopped between two deletions is still a release, to Helm and to Deadhead."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from tests.harness import outcomes
from tests.helm import cluster_role, config_map, names_in

TEMPLATES = [cluster_role(), config_map("first"), config_map("second")]
OBJECTS = {"ClusterRole/shop", "ConfigMap/first", "ConfigMap/second"}


def records(*revisions):
    return {f"Secret/sh.helm.release.v1.shop.v{revision}" for revision in revisions}


@pytest.fixture
def left(admin, namespace):
    return lambda: names_in(admin, namespace)


@pytest.fixture
def interrupt(system, namespace, helm, rule, proxy):
    """Give a function that uninstalls a release of two revisions, and returns the settled status.

    It calls `act` when the named object has been deleted, before the worker learns of that.
    """

    def interrupt(after, act):
        def intercept(request):
            if request.method != "DELETE" or not request.path.endswith(after):
                return None
            proxy.intercept = lambda _: None
            reply = proxy.forward(request)
            act()
            return reply

        for _revision in range(2):
            helm.deploy("shop", *TEMPLATES)
        proxy.intercept = intercept
        system.serve(rules=[rule(when="object.revision == 2")], via=proxy)
        return system.do("object.expire", namespace=namespace, name="shop", params={"kind": "Release"})

    return interrupt


@pytest.fixture
def pause(client):
    return lambda: client.pause(reason="half-way")


def test_a_pause_holds_it_and_a_resume_finishes_it(system, client, namespace, interrupt, pause, left):
    [result] = interrupt("/first", pause).results

    assert result.outcome == "held"
    assert "its uninstall has deleted 2 objects so far" in result.reason
    assert left() == {"ConfigMap/second", *records(1, 2)}

    system.cli("resume")
    wait_for(lambda: not left(), "the rest of the uninstall")
    system.rest()
    assert system.ledger.limits.spent("objects", DAY) == len(client.report()["deleted"]) == 1
    assert system.cli("restore", "release/shop", "-n", namespace).status == 0
    assert left() == OBJECTS | records(1, 2)


@pytest.mark.parametrize("after", ["/first", "shop.v1"], ids=["an object", "a record"])
def test_helm_uninstall_finishes_it(system, helm, interrupt, pause, left, after):
    assert outcomes(interrupt(after, pause)) == {"shop": "held"}

    helm("uninstall", "shop")

    assert left() == set()
    system.cli("resume")
    system.rest()
    assert system.cli("objects", "-o", "json").json["objects"] == []


def test_helm_upgrade_makes_it_whole(system, helm, interrupt, pause, left):
    assert outcomes(interrupt("shop.v1", pause)) == {"shop": "held"}
    assert left() == records(2)

    helm.deploy("shop", *TEMPLATES)

    system.cli("resume")
    system.rest()
    assert left() == OBJECTS | records(2, 3)


@pytest.mark.parametrize("command", ["upgrade", "rollback"])
def test_a_new_revision_between_two_deletions_stops_it(system, helm, interrupt, left, command):
    def deploy():
        return helm.deploy("shop", *TEMPLATES) if command == "upgrade" else helm("rollback", "shop", "1")

    [result] = interrupt("/first", deploy).results

    assert result.outcome == "replaced"
    assert "it has been deployed again; its uninstall has deleted 2 objects so far" in result.reason
    system.rest()
    assert left() == OBJECTS | records(1, 2, 3)
