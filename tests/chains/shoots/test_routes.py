"""Which route through Kyma a shoot takes, and when it is kept because no route is safe."""

import time

import pytest

from deadhead.base.errors import NotServed
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.features.shoots.kyma.marks import MANAGER_ID, PROVISIONER_ID
from deadhead.features.shoots.kyma.records import Deprovisioning
from deadhead.features.shoots.kyma.router import Router
from deadhead.features.shoots.kyma.runtimes import RUNTIME_ID
from deadhead.fleet.snapshot import Snapshot
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.kyma import InfrastructureManager
from deadhead.sandbox.web import Reply
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.proxy import status_reply

# The keys under `shoots.kyma` that set up the three routes.
ALL = ("brokerUrl", "runtimesCluster", "provisionerUrl")
# The annotations of a shoot that the Provisioner has made, and of one that the infrastructure manager has made.
OLD = {PROVISIONER_ID: "R1"}
NEW = {MANAGER_ID: "R1"}
NO_ROUTE = "kyma.no-route"
DISPUTED = "kyma.disputed"


@pytest.fixture
def route(plane, namespace, broker):
    def route(shoot, keys=ALL, via=plane):
        """Route a shoot under a policy with these keys.

        Return the route and its targets as words, or the rule that keeps the shoot, or "direct".
        """
        shoots = {"namespaces": [namespace, f"{namespace}-b"], "maxAge": "1h"}
        if keys:
            # Routing never calls the Provisioner, so any URL will do for that.
            values = {"brokerUrl": broker.url, "runtimesCluster": "default", "provisionerUrl": broker.url}
            shoots["kyma"] = {key: values[key] for key in keys} | {"runtimesNamespace": namespace}
        clusters = {"default": {"kubeconfig": str(via.kubeconfig)}}
        policy = validate(Policy, {"clusters": clusters, "shoots": shoots}, "policy")

        chosen = Router(Snapshot.of(policy), time.time()).route(shoot)

        if isinstance(chosen, Deprovisioning):
            return " ".join([chosen.route, *(target.id for target in chosen.targets)])
        return chosen.rule if chosen else "direct"

    return route


# The shoot is named "dev". An instance is (runtime id, shoot name), and is called i0, i1 and so on by its position.
# A Runtime is (name, shoot name, runtime id).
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
def test_a_shoot_takes_the_first_route_that_has_something_for_it(
    admin, namespace, broker, route, marks, account, instances, runtimes, keys, expected
):
    def unique(name):
        """Tell this test's shoots from those of other tests, since a match by name searches the whole garden."""
        return {"dev": f"dev-{namespace}", "dev-2": f"dev-{namespace}-2"}.get(name, name)

    # This Kyma broker ignores the lookup's filters, so every match is Deadhead's own.
    rows = [
        {"instanceID": f"i{position}", "runtimeID": runtime_id, "shootName": unique(shoot_name)}
        for position, (runtime_id, shoot_name) in enumerate(instances)
    ]
    broker.intercept = lambda _: Reply(200, {"data": rows, "totalCount": len(rows)})
    manager = InfrastructureManager(admin, namespace, namespace)
    for name, shoot_name, runtime_id in runtimes:
        manager.add(unique(shoot_name), unique(name), labels={RUNTIME_ID: runtime_id})
    shoot = plant_shoot(admin, namespace, unique("dev"), annotations=marks, labels={"account": account})

    assert route(shoot, keys) == expected
    assert all("" not in call.query.get("runtime_id", ()) for call in broker.calls), "an empty id is never looked up"


def test_a_copied_id_or_a_namesake_gets_no_other_shoot_deleted(admin, namespace, broker, route):
    InfrastructureManager(admin, namespace, namespace).add("prod")
    marks = {"annotations": {PROVISIONER_ID: "runtime-prod"}, "labels": {"account": "a"}}
    original = plant_shoot(admin, namespace, "prod", **marks)
    broker.add(original)
    namesake = plant_shoot(admin, admin.namespace(f"{namespace}-b"), "prod")

    def on_each_route(shoot):
        return [route(shoot, [key]) for key in ALL]

    assert on_each_route(original) == ["broker instance-prod", "runtime runtime-prod", "provisioner runtime-prod"]
    assert on_each_route(namesake) == [DISPUTED, DISPUTED, "direct"]

    with_the_same_id = plant_shoot(admin, namespace, "copy", **marks)
    assert on_each_route(with_the_same_id) == [DISPUTED, NO_ROUTE, DISPUTED]

    with_the_same_id_and_name = admin.patch(namesake, {"metadata": marks})
    assert on_each_route(with_the_same_id_and_name) == [DISPUTED, DISPUTED, DISPUTED]


def test_a_shared_id_is_disputed_when_kyma_names_a_third_shoot(admin, namespace, broker, route):
    # The instance names a shoot that is gone.
    marks = {"annotations": {MANAGER_ID: f"runtime-was-{namespace}"}}
    former = plant_shoot(admin, namespace, f"was-{namespace}", **marks)
    broker.add(former)
    admin.patch(former, {"metadata": {"annotations": {CONFIRMATION: "true"}}})
    admin.delete(former)
    stale = plant_shoot(admin, namespace, "stale", **marks)
    assert route(stale, ["brokerUrl"]) == f"broker instance-was-{namespace}"

    plant_shoot(admin, namespace, "young", **marks)

    assert route(stale, ["brokerUrl"]) == DISPUTED


def test_a_shoot_outside_the_policys_projects_counts_and_so_does_not_being_allowed_to_look(
    admin, namespace, broker, proxy, route
):
    # A shoot in another project, with a copy and a namesake in the policy's project.
    far_name = f"far-{namespace}"
    far_id = {MANAGER_ID: f"runtime-{far_name}"}
    broker.add(plant_shoot(admin, admin.namespace(far_name), far_name, annotations=far_id))
    copy = plant_shoot(admin, namespace, "copy", annotations=far_id)
    namesake = plant_shoot(admin, namespace, far_name)
    # Two shoots that no other resembles.
    by_name = plant_shoot(admin, namespace, f"lone-{namespace}")
    by_id = plant_shoot(admin, namespace, "usual", annotations={MANAGER_ID: "runtime-usual"})
    broker.add(by_name)
    broker.add(by_id)

    def routes():
        return [route(shoot, ["brokerUrl"], via=proxy) for shoot in (copy, namesake, by_name, by_id)]

    assert routes() == [DISPUTED, DISPUTED, f"broker instance-lone-{namespace}", "broker instance-usual"]

    # Without the right to list shoots across projects, a match by name alone is no longer safe.
    proxy.intercept = lambda call: status_reply(403, "forbidden") if call.path.endswith("v1beta1/shoots") else None
    assert routes() == [DISPUTED, DISPUTED, DISPUTED, "broker instance-usual"]


def test_a_protected_runtime_bars_the_broker_too(admin, namespace, broker, route):
    InfrastructureManager(admin, namespace, namespace).add("dev", annotations={"deadhead.io/keep": "true"})
    shoot = plant_shoot(admin, namespace, "dev", annotations={MANAGER_ID: "runtime-dev"})
    broker.add(shoot)

    assert route(shoot) == "protect.keep"


def test_a_cluster_that_serves_no_runtimes_is_a_failed_lookup(admin, namespace, proxy, route):
    proxy.intercept = lambda _: Reply(404, b"404 page not found")

    with pytest.raises(NotServed):
        route(plant_shoot(admin, namespace, "dev"), via=proxy)
