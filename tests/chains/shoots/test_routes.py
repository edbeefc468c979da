import time

import pytest
import yaml

from deadhead.base.errors import InvalidInput, NotServed
from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.features.shoots.kyma.marks import MANAGER_ID, PROVISIONER_ID
from deadhead.features.shoots.kyma.records import Deprovisioning, Phase
from deadhead.features.shoots.kyma.router import Router
from deadhead.features.shoots.kyma.runtimes import RUNTIME, RUNTIME_ID, deletion_progress
from deadhead.features.shoots.rules import CONFIRMATION
from deadhead.fleet.snapshot import Snapshot
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.kyma import Broker, InfrastructureManager
from deadhead.sandbox.web import Reply
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.kyma import Kyma
from tests.proxy import status_reply

ALL = ("brokerUrl", "runtimesCluster", "provisionerUrl")


@pytest.fixture
def broker(admin):
    with Broker(admin) as broker:
        yield broker


@pytest.fixture
def route(plane, admin, namespace, broker):
    def route(shoot, keys=ALL, via=plane):
        values = {"brokerUrl": broker.url, "runtimesCluster": "default", "provisionerUrl": broker.url}
        kyma = {"kyma": {key: values[key] for key in keys} | {"runtimesNamespace": namespace}} if keys else {}
        shoots = {"namespaces": [namespace, f"{namespace}-b"], "maxAge": "1h"} | kyma
        clusters = {"default": {"kubeconfig": str(via.kubeconfig)}}
        policy = validate(Policy, {"clusters": clusters, "shoots": shoots}, "policy")
        found = Router(Snapshot.of(policy), time.time()).route(shoot)
        if isinstance(found, Deprovisioning):
            return " ".join([found.route, *(target.id for target in found.targets)])
        return found.rule if found else "direct"

    return route


OLD, NEW = {PROVISIONER_ID: "R1"}, {MANAGER_ID: "R1"}
NO_ROUTE, DISPUTED = "kyma.no-route", "kyma.disputed"


@pytest.mark.parametrize(
    ("marks", "account", "instances", "runtimes", "keys", "expected"),
    [
        (OLD, "a", [("R1", "dev"), ("R2", "x"), ("R1", "")], [("r1", "dev", "R1")], ALL, "broker i0 i2"),
        (NEW, "", [("R1", "dev")], [], ALL, "broker i0"),
        (OLD | {MANAGER_ID: ""}, "", [("R1", "dev"), ("", "x")], [], ALL, "broker i0"),
        ({}, "", [("R1", "dev"), ("R2", "dev-2")], [], ALL, "broker i0"),
        ({PROVISIONER_ID: ""}, "a", [("", "x"), ("", "dev")], [], ALL, "broker i1"),
        ({PROVISIONER_ID: ""}, "a", [("", "x"), ("", "")], [("r", "x", "")], ALL, NO_ROUTE),
        ({PROVISIONER_ID: " "}, "a", [(" ", "x")], [], ALL, NO_ROUTE),
        (NEW, "a", [("R2", "dev")], [("r2", "dev", "R2")], ALL, NO_ROUTE),
        (OLD, "a", [], [("r1", "dev", "")], ALL, "runtime r1"),
        (NEW, "a", [], [("renamed", "dev", "R1")], ALL, "runtime renamed"),
        ({}, "", [], [("r1", "dev", "R1")], ALL, "runtime r1"),
        ({}, "", [], [("dev", "x", "R1")], ALL, "direct"),
        (NEW, "a", [], [("r1", "x", "R1")], ALL, NO_ROUTE),
        ({MANAGER_ID: "../?"}, "a", [], [], ALL, NO_ROUTE),
        (OLD, "a", [], [], ALL, "provisioner R1"),
        (OLD, "a", [("R1", "dev")], [("r1", "dev", "R1")], ["provisionerUrl"], "provisioner R1"),
        (OLD, "", [], [], ALL, NO_ROUTE),
        (OLD, "a", [], [], ["brokerUrl"], NO_ROUTE),
        (OLD, "a", [], [], [], NO_ROUTE),
        (NEW, "a", [], [], [], NO_ROUTE),
        ({}, "a", [], [], [], "direct"),
    ],
)
def test_routes(admin, namespace, broker, route, marks, account, instances, runtimes, keys, expected):
    """This broker ignores the filters, so each match is our own. The name "dev" is made unique in the garden."""
    named = {"dev": f"dev-{namespace}", "dev-2": f"dev-{namespace}-2"}
    rows = [
        {"instanceID": f"i{n}", "runtimeID": id, "shootName": named.get(name, name)}
        for n, (id, name) in enumerate(instances)
    ]
    broker.intercept = lambda _: Reply(200, {"data": rows, "totalCount": len(rows)})
    manager = InfrastructureManager(admin, namespace, namespace)
    for name, shoot_name, runtime_id in runtimes:
        manager.add(named.get(shoot_name, shoot_name), named.get(name, name), labels={RUNTIME_ID: runtime_id})
    shoot = plant_shoot(admin, namespace, named["dev"], annotations=marks, labels={"account": account})

    assert route(shoot, keys) == expected
    assert all("" not in call.query.get("runtime_id", ()) for call in broker.calls)


def test_a_copied_id_or_a_namesake_gets_no_other_shoot_deleted(admin, namespace, broker, route):
    InfrastructureManager(admin, namespace, namespace).add("prod")
    marks = {"annotations": {PROVISIONER_ID: "runtime-prod"}, "labels": {"account": "a"}}
    broker.add(original := plant_shoot(admin, namespace, "prod", **marks))
    namesake = plant_shoot(admin, admin.namespace(f"{namespace}-b"), "prod")

    def routes(shoot):
        return [route(shoot, [key]) for key in ALL]

    assert routes(original) == ["broker instance-prod", "runtime runtime-prod", "provisioner runtime-prod"]
    assert routes(namesake) == [DISPUTED, DISPUTED, "direct"]
    assert routes(plant_shoot(admin, namespace, "copy", **marks)) == [DISPUTED, NO_ROUTE, DISPUTED]
    assert routes(admin.patch(namesake, {"metadata": marks})) == [DISPUTED] * 3


def test_a_shared_id_is_disputed_when_kyma_names_a_third_shoot(admin, namespace, broker, route):
    marks = {"annotations": {MANAGER_ID: f"runtime-was-{namespace}"}}
    broker.add(renamed := plant_shoot(admin, namespace, f"was-{namespace}", **marks))
    admin.patch(renamed, {"metadata": {"annotations": {CONFIRMATION: "true"}}})
    admin.delete(renamed)
    stale = plant_shoot(admin, namespace, "stale", **marks)
    assert route(stale, ["brokerUrl"]) == f"broker instance-was-{namespace}"

    plant_shoot(admin, namespace, "young", **marks)
    assert route(stale, ["brokerUrl"]) == DISPUTED


def test_a_rival_outside_the_policys_projects_counts_and_so_does_not_being_allowed_to_look(
    admin, namespace, broker, proxy, route
):
    far, lone, marks = f"far-{namespace}", f"lone-{namespace}", {MANAGER_ID: f"runtime-far-{namespace}"}
    broker.add(plant_shoot(admin, admin.namespace(far), far, annotations=marks))
    broker.add(by_name := plant_shoot(admin, namespace, lone))
    broker.add(by_id := plant_shoot(admin, namespace, "usual", annotations={MANAGER_ID: "runtime-usual"}))
    copy, namesake = plant_shoot(admin, namespace, "copy", annotations=marks), plant_shoot(admin, namespace, far)

    def routes():
        return [route(shoot, ["brokerUrl"], via=proxy) for shoot in (copy, namesake, by_name, by_id)]

    assert routes() == [DISPUTED, DISPUTED, f"broker instance-{lone}", "broker instance-usual"]
    proxy.intercept = lambda call: status_reply(403, "forbidden") if call.path.endswith("v1beta1/shoots") else None
    assert routes() == [DISPUTED, DISPUTED, DISPUTED, "broker instance-usual"]


def test_a_protected_runtime_bars_the_broker_too(admin, namespace, broker, route):
    InfrastructureManager(admin, namespace, namespace).add("dev", annotations={"deadhead.io/keep": "true"})
    broker.add(shoot := plant_shoot(admin, namespace, "dev", annotations={MANAGER_ID: "runtime-dev"}))

    assert route(shoot) == "protect.keep"


def test_a_cluster_that_serves_no_runtimes_is_a_failed_lookup(admin, namespace, proxy, route):
    proxy.intercept = lambda _: Reply(404, b"404 page not found")

    with pytest.raises(NotServed):
        route(plant_shoot(admin, namespace, "dev"), via=proxy)


@pytest.mark.parametrize(
    ("uid", "state", "complained_at", "phase", "quoted"),
    [
        ("ours", "Terminating", "2030-01-03T00:00:00Z", Phase.RUNNING, False),
        ("ours", "Failed", "2030-01-01T00:00:00Z", Phase.RUNNING, False),
        ("ours", "Failed", "2030-01-03T00:00:00Z", Phase.RUNNING, True),
        ("another", "Ready", "", Phase.SUCCEEDED, False),
    ],
)
def test_a_runtimes_deletion(uid, state, complained_at, phase, quoted):
    complaint = {"status": "False", "lastTransitionTime": complained_at, "message": "refused"}
    metadata = {"uid": uid, "deletionTimestamp": "2030-01-02T00:00:00Z"}

    progress = deletion_progress({"metadata": metadata, "status": {"state": state, "conditions": [complaint]}}, "ours")

    assert (progress.phase, "refused" in repr(progress)) == (phase, quoted)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tokenUrl": "http://auth"}, "tokenUrl needs brokerUrl and clientId"),
        ({"clientSecretFile": "secret"}, "clientSecretFile needs tokenUrl"),
        ({"databaseUrl": "postgresql://db/broker"}, "databaseUrl needs brokerUrl"),
        ({"databaseUrl": "postgresql://u:hunter2@db/broker"}, "must hold no password"),
        ({"databaseUrl": "postgresql://db/broker?password=hunter2"}, "must hold no password"),
        ({"databaseUrl": "host=db password=hunter2"}, "must be a URL"),
        ({"brokerUrl": "https://u:hunter2@keb"}, "URL without credentials"),
        ({"provisionerUrl": "kcp-provisioner:3000"}, "an http or https URL"),
        ({"clientSecret": "hunter2"}, "did you mean clientSecretFile"),
    ],
)
def test_bad_settings_are_named_and_show_no_secret(settings, complaint):
    with pytest.raises(InvalidInput, match=complaint) as failure:
        validate(Kyma, settings, "policy")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("folder", "resource", "paths"),
    [
        ("kyma", RUNTIME, ["spec.shoot.name", "status.state", "status.conditions"]),
        ("gardener", MANAGED_RESOURCE, ["spec.class", "status.observedGeneration", "status.conditions"]),
    ],
)
def test_upstreams_crds_have_what_we_read_on_the_stand_ins(upstream_data, folder, resource, paths):
    [file] = (upstream_data / folder).glob(f"*{resource.group}_{resource.plural}.yaml")
    spec = yaml.safe_load(file.read_text())["spec"]
    versions = {f"{spec['group']}/{each['name']}": each["schema"]["openAPIV3Schema"] for each in spec["versions"]}

    assert (spec["names"]["kind"], spec["scope"]) == (resource.kind, "Namespaced")
    for path in paths:
        schema = versions[resource.api_version]
        for field in path.split("."):
            assert field in schema["properties"]
            schema = schema["properties"][field]
