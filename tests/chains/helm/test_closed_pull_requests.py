"""CI asks for a preview to go now, by its name alone. That reaches only what was there when it asked."""

import json

import pytest

from deadhead.base.times import MINUTE
from deadhead.kube.objects import NAMESPACE, SECRET, terminating
from tests.chains.safety.objects import is_list_of
from tests.harness import outcomes
from tests.helm import config_map
from tests.proxy import status_reply


@pytest.fixture
def close(system, namespace):
    """Give a function that sends the request as a CI job would, and returns the command."""

    def close(kind, name, *flags):
        place = [] if kind == "Namespace" else ["-n", namespace]
        params = json.dumps({"kind": kind, "now": True})
        return system.cli("submit", "object.expire", name, *place, "--params", params, "-o", "json", *flags)

    return close


def test_a_release_goes_at_once_without_its_warning(system, helm, rule, close):
    helm.deploy("preview-1")
    helm.deploy("preview-2")
    system.serve(rules=[rule(after="3d", idle=True, warnFor="1d", allowEarly=True)])

    closed = close("Release", "preview-1", "--wait")

    assert (closed.status, closed.outcomes) == (0, {"preview-1": "deleted"})
    assert helm.releases() == ["preview-2"]
    again = close("Release", "preview-1", "--wait")
    assert (again.status, again.outcomes) == (0, {"preview-1": "gone"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "does not have `allowEarly`"),
        ({"allowEarly": True, "selector": "preview"}, "the labels do not match"),
        ({"allowEarly": True, "kinds": ["Job"]}, "neither the ttl section nor a rule covers"),
    ],
)
def test_it_fails_with_the_reason_if_no_rule_allows_it(system, helm, rule, close, keys, cause):
    helm.deploy("preview-1")
    system.serve(rules=[rule(after="3d", **keys)])

    closed = close("Release", "preview-1", "--wait")

    [result] = closed.json["results"]
    assert (closed.status, result["outcome"]) == (1, "failed")
    assert result["reason"].startswith("no rule allows its early deletion")
    assert cause in result["reason"]
    assert helm.releases() == ["preview-1"]


def test_a_preview_that_was_opened_again_is_safe(system, admin, namespace, helm, rule, plant, close):
    helm.deploy("upgraded")
    helm.deploy("control")
    recreated = plant("recreated")
    kinds = ["releases.helm.sh", "ConfigMap", "Namespace"]
    system.serve(rules=[rule(after="3d", kinds=kinds, allowKinds=["Namespace"], allowEarly=True)])
    system.cli("pause")
    requests = {"upgraded": "Release", "control": "Release", "recreated": "ConfigMap", namespace: "Namespace"}
    events = {name: close(kind, name).json["id"] for name, kind in requests.items()}
    system.rest()

    helm.deploy("upgraded", config_map())
    admin.delete(recreated)
    plant("recreated")
    system.cli("resume")
    system.rest()

    final = {name: {result.outcome for result in system.settled(event).results} for name, event in events.items()}
    assert final["control"] == {"deleted"}
    assert final[namespace] == {"kept"}
    assert helm.releases() == ["upgraded"]
    assert admin.get(recreated)
    assert not terminating(admin.cluster.get(NAMESPACE, None, namespace))


@pytest.mark.parametrize(("helm_ends", "outcome"), [(True, "deleted"), (False, "failed")])
def test_it_waits_for_a_helm_command_that_is_at_work(system, admin, namespace, helm, rule, close, helm_ends, outcome):
    helm.deploy("shop")
    record = admin.cluster.get(SECRET, namespace, "sh.helm.release.v1.shop.v1")
    record = admin.patch(record, {"metadata": {"labels": {"status": "pending-install"}}})
    system.serve(rules=[rule(after="3d", allowEarly=True)])
    event = close("Release", "shop").json["id"]
    system.until(event, lambda status: status.state == "waiting")

    if helm_ends:
        admin.patch(record, {"metadata": {"labels": {"status": "deployed"}}})
    else:
        system.skip(6 * MINUTE)

    assert outcomes(system.settled(event)) == {"shop": outcome}


def test_records_that_cannot_be_listed_may_hide_a_deploy(system, namespace, rule, proxy, close):
    proxy.intercept = lambda call: status_reply(403) if is_list_of(call, "secrets") else None
    rules = [rule(kinds=["Namespace"], allowKinds=["Namespace"], after="3d", allowEarly=True)]
    system.serve(rules=rules, protect={"ignoreUnlistable": ["secrets"]}, via=proxy)

    [result] = close("Namespace", namespace, "--wait").json["results"]

    assert (result["outcome"], result["cause"]) == ("blocked", "forbidden:secrets")


def test_a_kind_that_may_hide_a_deploy_also_blocks_an_uninstall_that_has_waited(system, helm, rule, proxy, close):
    helm.deploy("shop")
    rules = [rule(after="3d", allowEarly=True)]
    system.serve(rules=rules, protect={"ignoreUnlistable": ["deployments.apps"]}, via=proxy)
    system.ledger.pauses.add(None, "test", "paused")
    closed = close("Release", "shop", "--wait")
    assert closed.outcomes == {"shop": "held"}

    proxy.intercept = lambda call: status_reply(403) if is_list_of(call, "deployments") else None
    system.skip(MINUTE)
    assert system.cli("resume").status == 0
    system.rest()

    [result] = system.settled(closed.json["id"]).results
    assert (result.outcome, result.cause) == ("blocked", "forbidden:deployments.apps")
    assert helm.releases() == ["shop"]
