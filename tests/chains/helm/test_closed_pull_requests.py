"""CI asks for a preview to go now, by its name alone. That reaches only what was there when it asked."""

import json

import pytest

from deadhead.kube.objects import NAMESPACE, terminating
from tests.helm import config_map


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
