"""Specifies that a postponement covers other objects from its acceptance, before it is written on its own object."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, parse_time
from deadhead.kube.objects import CRD, RBAC_GROUP
from deadhead.schema.events import Event
from tests.chains.safety.objects import by_name
from tests.proxy import status_reply

SLOW_RETRIES = {"object.postpone": {"backoff": "1m"}}


@pytest.fixture
def postpone_unwritten(proxy, client):
    """Return a function that has a postponement accepted, while the cluster refuses to have it written."""
    proxy.intercept = lambda request: status_reply(503) if request.method == "PATCH" else None

    def postpone(kind, name, namespace=None):
        postponement = client.postpone(kind, name, "1d", namespace=namespace)
        wait_for(lambda: postponement.status().state == "retrying", "its first attempt to fail")

    return postpone


def test_it_covers_what_a_cluster_scoped_object_owns(system, admin, namespace, make, rule, proxy, postpone_unwritten):
    role_name = f"{namespace}-role"
    metadata = {"name": role_name}
    role = admin.create({"apiVersion": f"{RBAC_GROUP}/v1", "kind": "ClusterRole", "metadata": metadata})
    make("owned", role)
    make("control")
    system.serve(rules=[rule(owned=True)], via=proxy, retries=SLOW_RETRIES)

    postpone_unwritten("ClusterRole", role_name)
    results = by_name(system.do("object.expire", namespace=namespace))

    assert results["control"].outcome == "deleted"
    assert f"ClusterRole {role_name} covers it: a postponement" in results["owned"].reason


@pytest.mark.parametrize("cover", ["Namespace", "ConfigMap"])
def test_it_keeps_a_crd_for_an_instance_that_it_covers(
    system, admin, namespace, make, define, proxy, postpone_unwritten, cover
):
    widget = define("Widget")
    make("instance", make("owning"), kind=widget.kind, api_version=widget.api_version)
    rule = {"name": "r", "kinds": ["crd"], "when": f"object.metadata.name == '{widget}'", "after": "0s"}
    system.serve(rules=[rule], protect={"allowKinds": [CRD.kind]}, via=proxy, retries=SLOW_RETRIES)

    if cover == "Namespace":
        postpone_unwritten("Namespace", namespace)
    else:
        postpone_unwritten("ConfigMap", "owning", namespace)
    [result] = system.do("object.expire").results

    assert result.outcome == "kept"
    assert "covers it: a postponement" in result.reason


@pytest.mark.parametrize("has_a_job", [False, True], ids=["on the stream", "with a job"])
def test_it_ends_when_its_event_is_cancelled(system, namespace, make, rule, proxy, client, sweep, has_a_job):
    make("postponed")
    proxy.intercept = lambda request: status_reply(503) if request.method == "PATCH" else None
    system.serve(rules=[rule()], via=proxy, retries=SLOW_RETRIES)
    if not has_a_job:
        system.stop_workers()
    postponement = client.postpone("ConfigMap", "postponed", "1d", namespace=namespace)
    wait_for(lambda: postponement.status().state == ("retrying" if has_a_job else "queued"), "it to wait")
    assert system.ledger.postponements.pending()

    assert postponement.cancel()

    system.worker()
    assert by_name(sweep())["postponed"].outcome == "deleted"


def test_it_ends_when_its_event_is_refused(system, namespace, rule):
    system.serve(rules=[rule()])
    params = {"kind": "ConfigMap", "for": "1d"}
    event = Event(action="object.postpone", cluster="unknown", namespace=namespace, name="a", params=params)

    assert system.settled(system.ledger.send(event, "test")).state == "parked"

    wait_for(lambda: not system.ledger.postponements.pending(), "the hold to end")


@pytest.mark.parametrize("is_written", [False, True], ids=["pending", "written"])
def test_a_kind_that_only_its_rule_allows_keeps_a_time_to_go(
    system, admin, namespace, rule, proxy, client, postpone_unwritten, is_written
):
    system.serve(rules=[rule(kinds=["Namespace"], allowKinds=["Namespace"], after="1h")], via=proxy)
    if is_written:
        proxy.intercept = lambda _: None
        [postponed] = client.postpone("Namespace", namespace, "1d").wait(60).results
        assert postponed.due
    else:
        postpone_unwritten("Namespace", namespace)

    [planned] = system.cli("plan", "-o", "json").json["results"]
    [swept] = system.do("object.expire", params={"kind": "Namespace"}).results

    assert planned["due"] == swept.due
    assert parse_time(swept.due) > time.time() + 23 * HOUR
    assert "allowKinds" not in planned["reason"] + swept.reason
