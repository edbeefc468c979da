"""`deadhead objects`, `GET /v1/objects` and the client list the same records."""

import time

import pytest

from deadhead.base.times import DAY, format_time
from deadhead.sandbox.garden import plant_shoot
from tests.receivers import OWNERS

PROMISED = {
    "cluster",
    "kind",
    "namespace",
    "name",
    "uid",
    "owner",
    "rule",
    "state",
    "due",
    "reason",
    "dryRun",
    "version",
}


@pytest.fixture
def fleet(system, admin, namespace, rule, plant):
    elsewhere = admin.namespace(f"{namespace}-2")
    plant("asks", labels={"case": "asks", "team": "shop"})
    plant("soon", labels={"case": "soon", "team": "shop"})
    plant("late", labels={"case": "late", "team": "pay"}, namespace=elsewhere)
    plant_shoot(admin, namespace, "dev")
    terms = {"asks": {"approval": True}, "soon": {"after": "1d"}, "late": {"after": "9d"}}
    rules = [
        rule(name=case, namespaces=[f"{namespace}*"], selector=f"case={case}", **own) for case, own in terms.items()
    ]
    system.serve(rules=rules, shoots={"namespaces": [namespace], "maxAge": "3d"}, owners=OWNERS)
    system.do("object.expire"), system.do("shoot.retire")


def test_every_filter_gives_the_same_everywhere(fleet, system, namespace, client, api):
    http = api()
    cases = [
        ({}, ["asks", "soon", "dev", "late"]),
        ({"state": "awaiting-approval"}, ["asks"]),
        ({"cluster": "def*", "state": "scheduled"}, ["soon", "dev", "late"]),
        ({"namespace": f"{namespace}-2"}, ["late"]),
        ({"kind": "cm", "owner": "shop"}, ["asks", "soon"]),
        ({"kind": "shoots.core.gardener.cloud"}, ["dev"]),
        ({"rule": "late"}, ["late"]),
        ({"rule": "late", "owner": "shop"}, []),
        ({"kind": "Nothing"}, []),
        ({"due-before": "2d"}, ["soon"]),
        ({"due-after": "2d", "due-before": format_time(time.time() + 5 * DAY)}, ["dev"]),
    ]
    for filters, names in cases:
        printed = system.cli("objects", *(f"--{name}={value}" for name, value in filters.items()), "-o", "json").json
        assert [entry["name"] for entry in printed["objects"]] == names and printed["next"] is None, filters
        assert all(entry.keys() >= PROMISED for entry in printed["objects"])
        query = {name.replace("-a", "A").replace("-b", "B"): value for name, value in filters.items()}
        assert http.get("/v1/objects", params=query).json() == printed
        keywords = {name.replace("-", "_"): value for name, value in filters.items() if name != "state"}
        assert list(client.objects(*filter(None, [filters.get("state")]), **keywords)) == printed["objects"]


def test_pages_follow_each_other(fleet, system, api):
    first = system.cli("objects", "--limit", 3, "-o", "json").json
    rest = api().get("/v1/objects", params={"after": first["next"], "limit": 1}).json()

    assert [entry["name"] for entry in first["objects"] + rest["objects"]] == ["asks", "soon", "dev", "late"]
    assert rest["next"] is None and f"--after {first['next']}" in system.cli("objects", "--limit", 3).stderr


def test_bad_filters_are_refused_with_their_cause(fleet, system, api):
    http = api()
    for flag, value, cause in (
        ("state", "warnd", "did you mean warned"),
        ("after", "x", "`next`"),
        ("due-before", "soon", "is not a time"),
    ):
        command = system.cli("objects", f"--{flag}", value)
        reply = http.get("/v1/objects", params={flag.replace("-b", "B"): value})
        assert (command.status, reply.status_code) == (2, 422) and cause in command.stderr and cause in reply.text
    assert system.cli("objects", "--cluster", "defualt").status == 2
