"""`deadhead objects`, `GET /v1/objects` and the client list the same records."""

import time

import pytest

from deadhead.base.times import DAY, format_time
from deadhead.sandbox.garden import plant_shoot
from tests.receivers import OWNERS

PROMISED_KEYS = {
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
def four_records(system, admin, namespace, rule, plant):
    """Make four records, in this order: `asks` awaits approval, and `soon`, `dev` and `late` are scheduled."""
    elsewhere = admin.namespace(f"{namespace}-2")
    plant("asks", labels={"case": "asks", "team": "shop"})
    plant("soon", labels={"case": "soon", "team": "shop"})
    plant("late", labels={"case": "late", "team": "pay"}, namespace=elsewhere)
    plant_shoot(admin, namespace, "dev")
    both_namespaces = [f"{namespace}*"]
    rules = [
        rule(name="asks", namespaces=both_namespaces, selector="case=asks", approval=True),
        rule(name="soon", namespaces=both_namespaces, selector="case=soon", after="1d"),
        rule(name="late", namespaces=both_namespaces, selector="case=late", after="9d"),
    ]
    system.serve(rules=rules, shoots={"namespaces": [namespace], "maxAge": "3d"}, owners=OWNERS)
    system.do("object.expire")
    system.do("shoot.retire")


def as_query(filters):
    """Turn the command's flags, such as `due-before`, into the HTTP API's parameters, such as `dueBefore`."""
    renamed = {"due-before": "dueBefore", "due-after": "dueAfter"}
    return {renamed.get(flag, flag): value for flag, value in filters.items()}


def test_every_filter_gives_the_same_everywhere(four_records, system, namespace, client, api):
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
        flags = [f"--{flag}={value}" for flag, value in filters.items()]
        printed = system.cli("objects", *flags, "-o", "json").json
        assert [entry["name"] for entry in printed["objects"]] == names, filters
        assert printed["next"] is None, filters
        assert all(entry.keys() >= PROMISED_KEYS for entry in printed["objects"])

        assert http.get("/v1/objects", params=as_query(filters)).json() == printed

        states = [filters["state"]] if "state" in filters else []
        keywords = {flag.replace("-", "_"): value for flag, value in filters.items() if flag != "state"}
        assert list(client.objects(*states, **keywords)) == printed["objects"]


def test_pages_follow_each_other(four_records, system, api):
    first = system.cli("objects", "--limit", 3, "-o", "json").json
    rest = api().get("/v1/objects", params={"after": first["next"], "limit": 1}).json()

    assert [entry["name"] for entry in first["objects"] + rest["objects"]] == ["asks", "soon", "dev", "late"]
    assert rest["next"] is None
    assert f"--after {first['next']}" in system.cli("objects", "--limit", 3).stderr


def test_bad_filters_are_refused_with_their_cause(four_records, system, api):
    http = api()
    for flag, value, cause in (
        ("state", "warnd", "did you mean warned"),
        ("after", "x", "`next`"),
        ("due-before", "soon", "is not a time"),
    ):
        command = system.cli("objects", f"--{flag}", value)
        reply = http.get("/v1/objects", params=as_query({flag: value}))
        assert (command.status, reply.status_code) == (2, 422)
        assert cause in command.stderr
        assert cause in reply.text
    assert system.cli("objects", "--cluster", "defualt").status == 2
