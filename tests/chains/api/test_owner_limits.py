"""A token with `owners` reaches only those owners' objects, by every route of the API and of the console.

Two teams share one namespace, so nothing but the owner sets their objects apart. Each has an object in every state.
The tables say how each route is tried, and a route that is in none of them fails a test.
"""

import pytest
import yaml
from fastapi.routing import iter_route_contexts

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.objects import CONFIG_MAP
from deadhead.monitoring.metrics import exposition
from producers.api.server import create_app
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token, write_tokens_file

OURS = "shop"
THEIRS = "rivals"
"""Every name, rule and budget of the other team has this word in it."""
EVERY_RIGHT = {"can": ["read", "postpone", "approve", "operate"], "actions": ["*"], "clusters": ["*"]}


class World:
    """The two teams' objects, and the API. The fixture `world` makes it."""

    def __init__(self, system, admin, namespace, http):
        self.system = system
        self.admin = admin
        self.namespace = namespace
        self.http = http
        self.uids = {}
        self.jobs = {}
        """For each team, the id of a job that is held by its budget."""

    def named(self, team, fate):
        name = f"{team}-{fate}"
        return {"cluster": "default", "kind": "ConfigMap", "namespace": self.namespace, "name": name}

    def with_uid(self, team, fate):
        return self.named(team, fate) | {"uid": self.uids.get(f"{team}-{fate}", "unknown")}

    def early_expiry(self, team, fate="later"):
        params = {"kind": "ConfigMap", "now": True}
        return {"action": "object.expire", "namespace": self.namespace, "name": f"{team}-{fate}", "params": params}

    def get(self, caller, path, **params):
        return self.http.get(path, params=params, headers=token(caller))

    def post(self, caller, path, body=None):
        return self.http.post(path, json=body or {}, headers=token(caller))

    def state_of(self, team):
        """Sum up all that a person's act could change about a team."""
        self.system.rest()
        ledger = self.system.ledger
        records = [record for record in ledger.objects.listed({}) if record.owner == team]
        return (
            [obj for obj in self.admin.cluster.list(CONFIG_MAP, self.namespace) if team in obj["metadata"]["name"]],
            {record.place.name: (record.state, record.approval, record.postponement) for record in records},
            [record.id for record in self.system.audit() if record.owner == team],
            ledger.pauses.standing(),
            ledger.limits.breakers(),
        )


@pytest.fixture
def world(system, admin, namespace, plant):
    scope = {"kinds": ["ConfigMap"], "namespaces": [namespace]}
    (system.folder / "teams").mkdir()
    for team in (OURS, THEIRS):
        rules = [scope | {"name": "own", "selector": "fate=later", "after": "2d", "allowEarly": True}]
        (system.folder / "teams" / f"{team}.yaml").write_text(yaml.safe_dump({"rules": rules}))
    (system.folder / "teams" / f"{THEIRS}-too.yaml").write_text("rules: [")
    system.serve(
        owners={"from": ["label:team"], "rulesFolder": "teams"},
        budget={"perOwner": {"objects": 1}},
        applications={},
        rules=[
            scope | {"name": "now", "selector": "fate in (gone, held)", "after": "0s"},
            scope | {"name": "asks", "selector": "fate=asks", "after": "0s", "approval": True},
        ],
    )

    grants = {"all": EVERY_RIGHT, OURS: EVERY_RIGHT | {"owners": [OURS]}}
    tokens_file = write_tokens_file(system.folder / "tokens.json", grants)
    snapshots = follow_policy()
    service = Service(snapshots, system.ledger, Reloader(lambda _: Tokens(tokens_file, snapshots.current.policy)))
    with in_a_thread(service) as http:
        world = World(system, admin, namespace, http)
        world.app = create_app(service)
        for team in (OURS, THEIRS):
            for fate in ("gone", "later", "asks", "held"):
                name = f"{team}-{fate}"
                world.uids[name] = plant(name, labels={"team": team, "fate": fate})["metadata"]["uid"]
                status = system.do("object.expire", namespace=namespace, name=name, params={"kind": "ConfigMap"})
            world.jobs[team] = status.job
        system.ledger.blobs.trees.put(f"default/{namespace}/{THEIRS}-app", {"name": f"{THEIRS}-app"}, 600)
        yield world


LISTS = {
    "GET /v1/objects": lambda world: {},
    "GET /v1/upcoming": lambda world: {},
    "GET /v1/approvals": lambda world: {},
    "GET /v1/jobs": lambda world: {},
    "GET /v1/holds": lambda world: {},
    "GET /v1/audit": lambda world: {},
    "GET /v1/report": lambda world: {"by": "owner"},
}
"""The routes that list what is of many owners, each with its query."""

ABOUT_ONE = {
    "GET /v1/explain": lambda world, who, team: world.get(who, "/v1/explain", **world.named(team, "later")),
    "GET /v1/jobs/{id}": lambda world, who, team: world.get(who, f"/v1/jobs/{world.jobs.get(team, 'f' * 20)}"),
    "POST /v1/jobs/{id}/retry": lambda world, who, team: world.post(
        who, f"/v1/jobs/{world.jobs.get(team, 'f' * 20)}/retry"
    ),
    "POST /v1/jobs/{id}/cancel": lambda world, who, team: world.post(
        who, f"/v1/jobs/{world.jobs.get(team, 'f' * 20)}/cancel"
    ),
    "POST /v1/postpone": lambda world, who, team: world.post(
        who, "/v1/postpone", world.named(team, "later") | {"for": "5d"}
    ),
    "POST /v1/reject": lambda world, who, team: world.post(
        who, "/v1/reject", world.named(team, "asks") | {"reason": "no"}
    ),
    "POST /v1/approve": lambda world, who, team: world.post(who, "/v1/approve", world.with_uid(team, "asks")),
    "POST /v1/restore": lambda world, who, team: world.post(who, "/v1/restore", world.named(team, "gone")),
    "POST /v1/events": lambda world, who, team: world.post(who, "/v1/events", world.early_expiry(team)),
}
"""The routes about one object or job, each with a function that calls it for one team's."""

REFUSED = {
    "POST /v1/pause": lambda world, who: world.post(who, "/v1/pause"),
    "POST /v1/resume": lambda world, who: world.post(who, "/v1/resume", {"budget": "objects", "owner": OURS}),
    "GET /v1/trees/{cluster}/{namespace}/{name}": lambda world, who: world.get(
        who, f"/v1/trees/default/{world.namespace}/{THEIRS}-app"
    ),
}
"""The routes that are about no one owner's objects, and that only a caller without that limit may use."""

ABOUT_NO_OBJECT = {"GET /metrics", "GET /v1/clusters", "GET /healthz", "GET /openapi.json"}


def test_every_route_is_in_a_table(world):
    served = {
        f"{method} {route.path}" for route in iter_route_contexts(world.app.routes) for method in route.methods or ()
    }
    served = {route for route in served if not route.startswith("HEAD ")}

    assert {route for route in served if "/v1/" in route} | ABOUT_NO_OBJECT == {
        *LISTS,
        *ABOUT_ONE,
        *REFUSED,
        *ABOUT_NO_OBJECT,
    }


def test_a_list_has_only_the_owners_objects(world):
    for route, query in LISTS.items():
        path = route.removeprefix("GET ")
        whole, limited = (world.get(who, path, **query(world)).text for who in ("all", OURS))

        assert THEIRS in whole, route
        assert OURS in limited, route
        assert THEIRS not in limited, route


def test_another_owners_object_is_answered_as_one_that_does_not_exist_and_stays_as_it_is(world):
    before = world.state_of(THEIRS)

    for route, call in ABOUT_ONE.items():
        theirs, absent = (call(world, OURS, team) for team in (THEIRS, "absent"))

        as_if_absent = theirs.text.replace(world.jobs[THEIRS], "f" * 20).replace(THEIRS, "absent")
        assert (theirs.status_code, as_if_absent) == (absent.status_code, absent.text), route
    assert world.state_of(THEIRS) == before


def test_the_owners_own_objects_are_open_to_it(world):
    for route, call in ABOUT_ONE.items():
        response = call(world, OURS, OURS)

        assert response.is_success, (route, response.text)
        assert THEIRS not in response.text, route
        if response.status_code == 202:
            world.system.settled(response.json()["id"])
            job = world.get(OURS, response.headers["Location"]).json()
            assert [result["name"] for result in job["results"] if OURS in result["name"]], (route, job)


def test_what_is_about_the_whole_fleet_is_refused(world):
    for route, call in REFUSED.items():
        assert call(world, OURS).status_code in (403, 404), route
        assert call(world, "all").is_success, route


def test_no_event_of_the_owners_reaches_more_than_one_object_and_it_follows_no_one_elses(world):
    sweep = {"action": "object.expire", "namespace": world.namespace}
    bundle = sweep | {"params": {"objects": [world.named(THEIRS, "later") | {"apiVersion": "v1"}]}}
    their_uid = world.early_expiry(OURS) | {"uid": world.uids[f"{THEIRS}-later"]}
    del bundle["params"]["objects"][0]["cluster"], bundle["namespace"]
    someone_elses = world.post("all", "/v1/events", sweep).headers["Location"]

    assert [world.post(OURS, "/v1/events", event).status_code for event in (sweep, bundle, their_uid)] == [403] * 3
    assert world.get(OURS, someone_elses).status_code == 404
    assert world.post(OURS, f"{someone_elses}/cancel").status_code == 404


def test_an_object_that_has_changed_hands_is_no_longer_the_owners_whatever_its_record_says(world, admin, namespace):
    given_away = admin.cluster.get(CONFIG_MAP, namespace, f"{OURS}-later")
    admin.patch(given_away, {"metadata": {"labels": {"team": THEIRS}}})

    assert world.post(OURS, "/v1/events", world.early_expiry(OURS)).status_code == 403


def test_the_other_routes_name_no_owner(world):
    assert THEIRS in exposition(world.system.ledger, follow_policy().current.policy).decode()
    for route in ABOUT_NO_OBJECT:
        assert THEIRS not in world.get(OURS, route.removeprefix("GET ")).text, route


def test_what_went_along_but_was_anothers_is_neither_shown_nor_restored(world, admin, namespace, plant):
    world.system.cli("resume", "--budget", "objects")
    world.system.rest()
    world.system.skip(2 * 3600)
    root = plant(f"{OURS}-root", labels={"team": OURS, "fate": "gone"})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": f"{OURS}-root", "uid": root["metadata"]["uid"]}
    dependents = [plant(f"{team}-part", labels={"team": team}, ownerReferences=[reference]) for team in (OURS, THEIRS)]
    world.system.do("object.expire", namespace=namespace, name=f"{OURS}-root", params={"kind": "ConfigMap"})
    for dependent in dependents:
        admin.delete(dependent)  # No garbage collector runs here.

    history = world.get(OURS, "/v1/audit", name=f"{OURS}-root").text
    world.system.settled(world.post(OURS, "/v1/restore", world.named(OURS, "root")).json()["id"])

    assert (f"{OURS}-part" in history, THEIRS in history) == (True, False)
    assert [name for name in admin.names(CONFIG_MAP, namespace) if name.endswith("-part")] == [f"{OURS}-part"]
