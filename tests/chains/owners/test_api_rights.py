"""Each route of the API takes its right and keeps to a token's limits, with a real worker behind it."""

import pytest

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import annotations
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token, write_tokens_file

RIGHTS = ("read", "postpone", "approve", "operate")
RIGHTS_BY_ROUTE = {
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
"""Any one of a route's rights opens it."""
PATHS_FOR_SENDERS = {
    "/v1/events",
    "/v1/jobs/{id}",
    "/v1/jobs/{id}/cancel",
    "/v1/audit",
    "/v1/trees/{cluster}/{namespace}/{name}",
}
"""These go by a token's `actions`, and take no right."""
OUTSIDERS = ("other-namespace", "other-cluster", "other-action")
"""The callers that have every right, and whose limits leave out all of the test's objects."""


class World:
    """The API, and three ConfigMaps in each of two namespaces. The caller `team` covers only the first namespace.

    The ConfigMaps are named for their fate: `gone` has been deleted, `asks` waits for approval, and `later` has a time.
    """

    def __init__(self, http, objects, own_namespace, other_namespace):
        self.http = http
        self.objects = objects
        self.own_namespace = own_namespace
        self.other_namespace = other_namespace

    def get(self, caller, path, **query):
        return self.http.get(path, params=query, headers=token(caller))

    def post(self, caller, path, body):
        return self.http.post(path, json=body, headers=token(caller))

    def naming(self, fate, namespace=None):
        """Return the fields that name one of the objects, by default in the team's namespace."""
        namespace = namespace or self.own_namespace
        uid = self.objects[namespace, fate]["metadata"]["uid"]
        return {"cluster": "default", "kind": "ConfigMap", "namespace": namespace, "name": fate, "uid": uid}

    def held_job_id(self, caller="all"):
        """Return the id of the one held job, whose batch has `asks` from both namespaces."""
        [job] = self.get(caller, "/v1/jobs", state="held").json()["jobs"]
        return job["id"]

    def acts_on_objects(self, namespace):
        """Return a valid body for each route that acts on one object, by its path."""
        return {
            "/v1/postpone": self.naming("later", namespace) | {"for": "2d"},
            "/v1/reject": self.naming("asks", namespace) | {"reason": "no"},
            "/v1/approve": self.naming("asks", namespace),
            "/v1/restore": self.naming("gone", namespace),
        }


@pytest.fixture
def world(system, admin, namespace, rule, plant):
    other_namespace = admin.namespace(f"{namespace}-2")
    terms_by_fate = {"gone": {}, "asks": {"approval": True}, "later": {"after": "1d"}}
    objects = {
        (place, fate): plant(fate, namespace=place, labels={"fate": fate})
        for place in (namespace, other_namespace)
        for fate in terms_by_fate
    }
    rules = [
        rule(name=fate, namespaces=[f"{namespace}*"], selector=f"fate={fate}", **terms)
        for fate, terms in terms_by_fate.items()
    ]
    system.serve(rules=rules, clusters={"default": {}, "other": {}})
    system.do("object.expire", params={"kind": "ConfigMap"})
    # The tests compare the audit log before and after their calls, so nothing may still be adding to it.
    system.rest()

    # For each right there is a caller of that name, which has only that right.
    grants = {right: {"can": [right]} for right in RIGHTS} | {
        "sender": {"actions": ["*"], "clusters": ["*"]},
        "all": {"can": RIGHTS},
        "team": {"can": RIGHTS, "namespaces": [namespace], "actions": ["*"]},
        "other-namespace": {"can": RIGHTS, "namespaces": ["prod-*"]},
        "other-cluster": {"can": RIGHTS, "clusters": ["other"]},
        "other-action": {"can": RIGHTS, "actions": ["pods.collect"]},
    }
    tokens_file = write_tokens_file(system.folder / "tokens.json", grants)
    local = follow_policy()
    tokens = Reloader(lambda _: Tokens(tokens_file, local.current.policy))
    with in_a_thread(Service(local, system.ledger, tokens)) as http:
        yield World(http, objects, namespace, other_namespace)


def test_each_route_takes_its_right_and_a_token_with_only_actions_has_none(world, system):
    paths = world.http.get("/openapi.json").json()["paths"]
    guarded_paths = {path for path in paths if path.startswith("/v1")} - PATHS_FOR_SENDERS
    assert {(method.upper(), path) for path in guarded_paths for method in paths[path]} == RIGHTS_BY_ROUTE.keys()
    audit_before = system.audit()

    for (method, path), rights in RIGHTS_BY_ROUTE.items():
        assert world.http.request(method, path).status_code == 401
        # With this body, a caller who gets past the right is stopped with 422, and so changes nothing.
        body = {"nonsense": 1} if method == "POST" else None
        for caller in (*RIGHTS, "sender"):
            status = world.http.request(method, path, headers=token(caller), json=body).status_code
            expected = (200, 422) if caller in rights else (403,)
            assert status in expected, (caller, path)

    assert system.audit() == audit_before


def test_the_routes_for_senders_are_no_way_around_a_right(world, system):
    audit_before = system.audit()

    postponing = {"action": "object.postpone", "cluster": "default", "name": "x", "params": {"kind": "ns", "for": "1d"}}
    for caller in ("sender", "all"):
        assert world.post(caller, "/v1/events", postponing).status_code == 403
    assert world.post("read", "/v1/events", {"action": "object.expire", "cluster": "default"}).status_code == 403

    job_path = f"/v1/jobs/{world.held_job_id('read')}"
    for caller in ("sender", "postpone", "approve"):
        assert world.get(caller, job_path).status_code == 404
        assert world.post(caller, f"{job_path}/cancel", {}).status_code == 404
    assert world.post("read", f"{job_path}/cancel", {}).status_code == 404

    assert not world.get("postpone", "/v1/audit").json()["records"]
    assert system.audit() == audit_before


def test_a_token_sees_only_what_it_covers(world, namespace):
    other_namespace = world.other_namespace

    # Lists.
    for path in ("/v1/jobs", "/v1/objects", "/v1/upcoming", "/v1/approvals", "/v1/report", "/v1/audit"):
        assert other_namespace in world.get("all", path).text, path
        seen_by_team = world.get("team", path).text
        # The quotes tell the team's namespace from the other, whose name starts with it.
        assert f'"{namespace}"' in seen_by_team, path
        assert other_namespace not in seen_by_team, path
        for caller in OUTSIDERS:
            assert namespace not in world.get(caller, path).text, (caller, path)
    clusters = world.get("other-cluster", "/v1/clusters").json()["clusters"]
    assert [cluster["name"] for cluster in clusters] == ["other"]

    # Explanations. The job that holds the team's object has the other namespace's object too.
    explained = world.get("team", "/v1/explain", **world.naming("asks"))
    assert explained.json()["results"][0]["outcome"] == "held"
    assert other_namespace not in explained.text
    # Nor does the finished job of that explanation give the other namespace away.
    for job in world.get("team", "/v1/jobs", state="finished").json()["jobs"]:
        assert other_namespace not in world.get("team", f"/v1/jobs/{job['id']}").text
    assert world.get("team", "/v1/explain", **world.naming("gone")).json()["results"][0]["outcome"] == "deleted"
    assert world.get("team", "/v1/explain", **world.naming("asks", other_namespace)).status_code == 403
    for caller in OUTSIDERS:
        assert "approve" not in world.get(caller, "/v1/explain", **world.naming("asks")).text

    # Trees.
    assert world.get("team", f"/v1/trees/default/{other_namespace}/app").status_code == 403


def test_the_pages_of_jobs_add_up_to_the_whole_list(world, system):
    # Each explanation leaves one more finished job.
    for fate in ("asks", "gone"):
        world.get("team", "/v1/explain", **world.naming(fate))
    system.rest()
    states = ["held", "sleeping", "finished"]

    paged_jobs = []
    after = ""
    while after is not None:
        page = world.get("all", "/v1/jobs", limit=1, state=states, after=after).json()
        paged_jobs += page["jobs"]
        after = page["next"]

    assert paged_jobs == world.get("all", "/v1/jobs", state=states).json()["jobs"]
    assert len(paged_jobs) > 2


def test_a_token_changes_nothing_that_it_does_not_cover(world, system, namespace):
    job_path = f"/v1/jobs/{world.held_job_id()}"
    sweep = {"action": "object.expire", "cluster": "default"}
    calls_beyond_the_team = [
        *world.acts_on_objects(world.other_namespace).items(),
        ("/v1/pause", {}),
        ("/v1/resume", {}),
        (f"{job_path}/retry", {}),
        (f"{job_path}/cancel", {}),
        ("/v1/events", sweep),
        ("/v1/events", sweep | {"namespace": world.other_namespace}),
    ]
    audit_before = system.audit()

    for caller in ("team", "other-namespace", "other-cluster"):
        for path, body in calls_beyond_the_team:
            assert world.post(caller, path, body).status_code in (403, 404), (caller, path)
        assert world.post(caller, "/v1/pause", {"cluster": "default"}).status_code == 403

    for path in ("/v1/pause", "/v1/resume"):
        assert world.post("other-action", path, {}).status_code == 403
    for path in ("/v1/reject", "/v1/approve", "/v1/restore"):
        assert world.post("other-action", path, world.acts_on_objects(namespace)[path]).status_code == 404

    # This names the other Namespace as if it were an object in the team's own.
    disguised = {"cluster": "default", "kind": "ns", "namespace": namespace, "name": world.other_namespace, "for": "1d"}
    event_id = world.post("team", "/v1/postpone", disguised).json()["id"]
    assert system.settled(event_id).results[0].outcome == "failed"

    assert system.audit() == audit_before


def test_a_wrong_body_changes_nothing_even_with_every_right(world, system):
    without_uid = world.naming("asks")
    del without_uid["uid"]
    audit_before = system.audit()

    assert world.post("all", "/v1/approve", without_uid).status_code == 422
    assert world.post("all", "/v1/approve", without_uid | {"uid": "another"}).status_code == 404
    # By default, `owners.maxPostpone` is 14d.
    assert world.post("all", "/v1/postpone", world.naming("later") | {"for": "15d"}).status_code == 422
    assert world.post("all", "/v1/pause", {"cluster": "typo"}).status_code == 422

    assert system.audit() == audit_before


def test_a_token_changes_what_it_covers(world, system, admin, namespace):
    job_path = f"/v1/jobs/{world.held_job_id()}"

    # The team acts on its own objects.
    for path, body in world.acts_on_objects(namespace).items():
        reply = world.post("team", path, body)
        assert reply.is_success, reply.text
        system.rest()
        if location := reply.headers.get("Location"):
            assert world.get("team", location).json()["results"][0]["outcome"] == "done"
            assert world.get("other-namespace", location).status_code == 404
    assert admin.get(world.objects[namespace, "gone"])
    assert not admin.get(world.objects[namespace, "asks"])
    assert KEEP_UNTIL in annotations(admin.get(world.objects[namespace, "later"]))

    # An operator may cancel the team's sweep. The answer is 409 if the sweep has been quicker.
    sweep = {"action": "object.expire", "cluster": "default", "namespace": namespace}
    event_id = world.post("team", "/v1/events", sweep).json()["id"]
    assert world.post("operate", f"/v1/jobs/{event_id}/cancel", {}).status_code in (200, 409)

    # A token for one cluster may pause that cluster. An operator's plain resume lifts only the operator's own pause.
    assert world.post("other-cluster", "/v1/pause", {"cluster": "other", "for": "1h"}).is_success
    assert list(system.ledger.pauses.reasons()) == ["other"]
    for path in ("/v1/pause", "/v1/resume", f"{job_path}/retry", f"{job_path}/cancel"):
        assert world.post("operate", path, {}).is_success, path
    assert list(system.ledger.pauses.reasons()) == ["other"]
    assert [hold["cluster"] for hold in world.get("operate", "/v1/holds").json()["holds"]] == ["other"]
    assert world.post("operate", "/v1/resume", {"all": True}).is_success
    assert not system.ledger.pauses.reasons()
