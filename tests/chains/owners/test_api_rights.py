"""Every route against every right and limit, with a real worker behind it."""

import json
from types import SimpleNamespace

import pytest

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.objects import annotations
from deadhead.safety.marks import KEEP_UNTIL
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token

RIGHTS = ("read", "postpone", "approve", "operate")
NEEDS = {
    ("GET", "/v1/jobs"): {"read"},
    ("GET", "/v1/objects"): {"read"},
    ("GET", "/v1/holds"): {"read", "operate"},
    ("GET", "/v1/clusters"): {"read"},
    ("GET", "/v1/upcoming"): {"read"},
    ("GET", "/v1/approvals"): {"read", "approve"},
    ("GET", "/v1/report"): {"read"},
    ("GET", "/v1/explain"): {"read"},
    ("POST", "/v1/postpone"): {"postpone"},
    ("POST", "/v1/approve"): {"approve"},
    ("POST", "/v1/reject"): {"approve"},
    ("POST", "/v1/pause"): {"operate"},
    ("POST", "/v1/resume"): {"operate"},
    ("POST", "/v1/restore"): {"operate"},
    ("POST", "/v1/jobs/{id}/retry"): {"operate"},
}
RELEASED = {
    "/v1/events",
    "/v1/jobs/{id}",
    "/v1/jobs/{id}/cancel",
    "/v1/audit",
    "/v1/trees/{cluster}/{namespace}/{name}",
}
OUTSIDERS = ("other-namespace", "other-cluster", "other-action")


@pytest.fixture
def world(system, admin, plane, namespace, rule, plant):
    """In the test's namespace and in a second one, an object has gone, one waits for approval and one has a time."""
    second = admin.namespace(f"{namespace}-2")
    objects = {
        (place, fate): plant(fate, namespace=place, labels={"fate": fate})
        for place in (namespace, second)
        for fate in ("gone", "asks", "later")
    }
    keys = {"gone": {}, "asks": {"approval": True}, "later": {"after": "1d"}}
    rules = [
        rule(name=fate, namespaces=[f"{namespace}*"], selector=f"fate={fate}", **own) for fate, own in keys.items()
    ]
    system.serve(rules=rules, clusters={"default": {}, "other": {}})
    system.do("object.expire", params={"kind": "ConfigMap"})
    grants = {right: {"can": [right]} for right in RIGHTS} | {
        "released": {"actions": ["*"], "clusters": ["*"]},
        "all": {"can": RIGHTS},
        "team": {"can": RIGHTS, "namespaces": [namespace], "actions": ["*"]},
        "other-namespace": {"can": RIGHTS, "namespaces": ["prod-*"]},
        "other-cluster": {"can": RIGHTS, "clusters": ["other"]},
        "other-action": {"can": RIGHTS, "actions": ["pods.collect"]},
    }
    listed = [{"name": name, "token": f"{name}-0123456789abcdef", **grant} for name, grant in grants.items()]
    (path := system.folder / "tokens.json").write_text(json.dumps({"tokens": listed}))
    local = follow_policy()
    with in_a_thread(Service(local, system.ledger, Reloader(lambda _: Tokens(path, local.current.policy)))) as http:

        def about(fate, place=namespace):
            uid = objects[place, fate]["metadata"]["uid"]
            return {"cluster": "default", "kind": "ConfigMap", "namespace": place, "name": fate, "uid": uid}

        def call(who, path, body=None, **query):
            return http.request("GET" if body is None else "POST", path, json=body, params=query, headers=token(who))

        yield SimpleNamespace(http=http, call=call, about=about, objects=objects, second=second)


def test_each_route_takes_its_right_and_a_released_token_has_none(world, system):
    paths = world.http.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path, its in paths.items() for method in its if path.startswith("/v1")}
    assert {each for each in routes if each[1] not in RELEASED} == NEEDS.keys()
    before = system.audit()
    for (method, path), rights in NEEDS.items():
        assert world.http.request(method, path).status_code == 401
        for who in (*RIGHTS, "released"):
            wrong = {"json": {"nonsense": 1}} if method == "POST" else {}
            status = world.http.request(method, path, headers=token(who), **wrong).status_code
            assert status in ((200, 422) if who in rights else (403,)), (who, path)
    postponing = {"action": "object.postpone", "cluster": "default", "name": "x", "params": {"kind": "ns", "for": "1d"}}
    for who in ("released", "all"):
        assert world.call(who, "/v1/events", postponing).status_code == 403
    [job] = world.call("read", "/v1/jobs", state="held").json()["jobs"]
    for who in ("released", "postpone", "approve"):
        assert world.call(who, f"/v1/jobs/{job['id']}").status_code == 404
        assert world.call(who, f"/v1/jobs/{job['id']}/cancel", {}).status_code == 404
    assert world.call("read", f"/v1/jobs/{job['id']}/cancel", {}).status_code == 404
    assert world.call("read", "/v1/events", {"action": "object.expire", "cluster": "default"}).status_code == 403
    assert not world.call("postpone", "/v1/audit").json()["records"] and system.audit() == before


def test_a_token_sees_only_what_it_covers(world, namespace):
    for path in ("/v1/jobs", "/v1/objects", "/v1/upcoming", "/v1/approvals", "/v1/report", "/v1/audit"):
        assert world.second in world.call("all", path).text, path
        own = world.call("team", path).text
        assert f'"{namespace}"' in own and world.second not in own, path
        for who in OUTSIDERS:
            assert namespace not in world.call(who, path).text, (who, path)
    assert [each["name"] for each in world.call("other-cluster", "/v1/clusters").json()["clusters"]] == ["other"]
    explained = world.call("team", "/v1/explain", **world.about("asks"))
    assert explained.json()["results"][0]["outcome"] == "held" and world.second not in explained.text
    for job in world.call("team", "/v1/jobs", state="finished").json()["jobs"]:
        assert world.second not in world.call("team", f"/v1/jobs/{job['id']}").text
    assert world.call("team", "/v1/explain", **world.about("gone")).json()["results"][0]["outcome"] == "deleted"
    assert world.call("team", "/v1/explain", **world.about("asks", world.second)).status_code == 403
    for who in OUTSIDERS:
        assert "approve" not in world.call(who, "/v1/explain", **world.about("asks")).text
    assert world.call("team", f"/v1/trees/default/{world.second}/app").status_code == 403
    jobs, after = [], {}
    while after is not None:
        page = world.call("all", "/v1/jobs", limit=1, state=["held", "sleeping", "finished"], **after).json()
        jobs, after = jobs + page["jobs"], page["next"] and {"after": page["next"]}
    assert (
        jobs == world.call("all", "/v1/jobs", state=["held", "sleeping", "finished"]).json()["jobs"] and len(jobs) > 2
    )


def test_a_token_changes_only_what_it_covers(world, system, admin, namespace):
    [job] = world.call("all", "/v1/jobs", state="held").json()["jobs"]

    def requests(place):
        return {
            "/v1/postpone": world.about("later", place) | {"for": "2d"},
            "/v1/reject": world.about("asks", place) | {"reason": "no"},
            "/v1/approve": world.about("asks", place),
            "/v1/restore": world.about("gone", place),
        }

    whole = {"/v1/pause": {}, "/v1/resume": {}, f"/v1/jobs/{job['id']}/retry": {}, f"/v1/jobs/{job['id']}/cancel": {}}
    sweeps = [{"action": "object.expire", "cluster": "default", **place} for place in ({}, {"namespace": world.second})]
    before = system.audit()
    for who in ("team", "other-namespace", "other-cluster"):
        for path, body in [*requests(world.second).items(), *whole.items(), *(("/v1/events", each) for each in sweeps)]:
            assert world.call(who, path, body).status_code in (403, 404), (who, path)
        assert world.call(who, "/v1/pause", {"cluster": "default"}).status_code == 403
    for path in ("/v1/pause", "/v1/resume"):
        assert world.call("other-action", path, {}).status_code == 403
    for path in ("/v1/reject", "/v1/approve", "/v1/restore"):
        assert world.call("other-action", path, requests(namespace)[path]).status_code == 404
    disguised = {"cluster": "default", "kind": "ns", "namespace": namespace, "name": world.second, "for": "1d"}
    assert system.settled(world.call("team", "/v1/postpone", disguised).json()["id"]).results[0].outcome == "failed"
    unnamed = {key: value for key, value in world.about("asks").items() if key != "uid"}
    assert world.call("all", "/v1/approve", unnamed).status_code == 422
    assert world.call("all", "/v1/approve", unnamed | {"uid": "another"}).status_code == 404
    assert world.call("all", "/v1/postpone", world.about("later") | {"for": "15d"}).status_code == 422
    assert world.call("all", "/v1/pause", {"cluster": "typo"}).status_code == 422
    assert system.audit() == before

    for path, body in requests(namespace).items():
        reply = world.call("team", path, body)
        assert reply.is_success, reply.text
        system.rest()
        if "Location" in reply.headers:
            assert world.call("team", reply.headers["Location"]).json()["results"][0]["outcome"] == "done"
            assert world.call("other-namespace", reply.headers["Location"]).status_code == 404
    live = {fate: admin.get(world.objects[namespace, fate]) for fate in ("gone", "asks", "later")}
    assert live["gone"] and not live["asks"] and KEEP_UNTIL in annotations(live["later"])
    event = world.call("team", "/v1/events", sweeps[0] | {"namespace": namespace}).json()["id"]
    assert world.call("operate", f"/v1/jobs/{event}/cancel", {}).status_code in (200, 409)
    assert world.call("other-cluster", "/v1/pause", {"cluster": "other", "for": "1h"}).is_success
    assert list(system.ledger.pauses.reasons()) == ["other"]
    for path, body in whole.items():
        assert world.call("operate", path, body).is_success, path
    assert list(system.ledger.pauses.reasons()) == ["other"]
    assert [hold["cluster"] for hold in world.call("operate", "/v1/holds").json()["holds"]] == ["other"]
    assert world.call("operate", "/v1/resume", {"all": True}).is_success and not system.ledger.pauses.reasons()
