"""A deletion that goes in stages counts its savings once: a shoot's retirement, and a Helm uninstall."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, MINUTE
from deadhead.features.shoots.kyma.marks import MANAGER_ID
from deadhead.kube.objects import CLAIM, SERVICE, SHOOT, Resource
from deadhead.sandbox.garden import Gardenlet, plant_shoot
from deadhead.sandbox.kyma import InfrastructureManager, plant_kyma_shoot
from tests.chains.owners.billed import GIB, NOTHING, PRICES, bind, let_namespace_go, metrics, pod
from tests.helm import deployment, end_job, hook, job
from tests.holds import lift_pauses

WORKERS = {"provider": {"workers": [{"name": "main", "machine": {"type": "m5.large"}, "minimum": 3, "maximum": 9}]}}
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
JOB = Resource("batch/v1", "Job", "jobs")
ALL_OF_THE_RELEASE = {"storageBytes": 100 * GIB, "cpuMillicores": 500, "memoryBytes": GIB, "loadBalancers": 1}


def assert_three_machines_were_freed(system, client):
    assert client.report()["totals"]["freed"] == NOTHING | {"machines/m5.large": 3, "monthlyCost": 210}
    served = metrics(system)
    assert (served["deletions_total"], served["freed_machines_total"]) == (1, 3)
    assert (served["freed_monthly_cost_total"], served["upcoming_machines"]) == (210, 0)


def test_a_shoot_frees_its_machines_once_it_has_gone(system, admin, client, namespace):
    plant_shoot(admin, namespace, "dev", WORKERS, finalizers=["gardener"])
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms"}, prices=PRICES)

    event = system.send("shoot.retire", namespace=namespace, name="dev")

    wait_for(lambda: client.report()["deleting"], "its deletion")
    assert client.report()["totals"]["freed"]["monthlyCost"] == 0
    with Gardenlet(admin, namespace):
        system.settled(event)
    assert_three_machines_were_freed(system, client)


def test_a_shoot_that_deadhead_has_hibernated_frees_its_machines(system, admin, client, namespace, later):
    plant_shoot(admin, namespace, "dev", WORKERS)
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "hibernateFor": "1h"}, prices=PRICES)

    system.do("shoot.retire", namespace=namespace)
    assert admin.cluster.get(SHOOT, namespace, "dev")["spec"]["hibernation"]["enabled"]
    assert client.report()["totals"]["toFree"]["monthlyCost"] == metrics(system)["upcoming_monthly_cost"] == 210
    later(HOUR + MINUTE)

    assert_three_machines_were_freed(system, client)


def test_a_shoot_frees_its_machines_once_though_its_second_kyma_instance_goes_after_it(
    system, admin, client, namespace, broker
):
    shoot = admin.patch(plant_kyma_shoot(admin, namespace, "dev"), {"spec": WORKERS})
    broker.add(shoot, "first")
    broker.add(shoot, "second")

    def pause_at_the_first_instance(call):
        if call.method == "DELETE" and "first?" in call.target:
            system.ledger.pauses.add(None, "test", "paused")

    broker.intercept = pause_at_the_first_instance
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "kyma": {"brokerUrl": broker.url}}, prices=PRICES)
    system.do("shoot.retire", namespace=namespace)
    wait_for(lambda: not admin.get(shoot), "the first operation to take the shoot")

    lift_pauses(system.ledger)
    system.do("shoot.retire", namespace=namespace)

    assert len([record for record in system.audit() if record.may_have_deleted]) == 2
    assert_three_machines_were_freed(system, client)


def test_a_shoot_frees_its_machines_through_its_kyma_runtime(system, admin, client, namespace):
    admin.patch(plant_kyma_shoot(admin, namespace, "dev", mark=MANAGER_ID), {"spec": WORKERS})
    kyma = {"runtimesCluster": "default", "runtimesNamespace": namespace}
    with InfrastructureManager(admin, namespace, namespace) as manager:
        manager.add("dev")
        system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "kyma": kyma}, prices=PRICES)

        system.do("shoot.retire", namespace=namespace)

    assert [record.kind for record in system.audit() if record.may_have_deleted] == ["Runtime"]
    assert_three_machines_were_freed(system, client)


@pytest.fixture
def release(admin, namespace, helm):
    """A release with a running pod, a load balancer, a disk of each sort, and a hook that runs after they have gone."""
    service = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    templates = [
        deployment(),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "public"}, "spec": service},
    ]
    for name in ("erased", "kept"):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        templates.append({"apiVersion": "v1", "kind": CLAIM.kind, "metadata": {"name": name}, "spec": spec})
    helm.deploy("shop", *templates, hook(job("farewell"), "post-delete"))
    bind(admin, admin.cluster.get(CLAIM, namespace, "erased"), 100, "Delete")
    bind(admin, admin.cluster.get(CLAIM, namespace, "kept"), 500, "Retain")
    return pod(admin, namespace, "shop-0", "Running", admin.cluster.get(DEPLOYMENT, namespace, "shop"))


def finish_the_hook(admin, namespace, running_pod):
    """Wait for the hook, let the release's pod go as the garbage collector would, and only then end the hook."""
    farewell = wait_for(lambda: admin.cluster.get(JOB, namespace, "farewell"), "the hook")
    assert not admin.names(SERVICE, namespace)
    admin.delete(running_pod)
    end_job(admin, farewell)


def let_claims_go(admin, namespace):
    for name in ("erased", "kept"):
        admin.patch(admin.cluster.get(CLAIM, namespace, name), {"metadata": {"finalizers": None}})


def assert_the_release_was_freed(system, client, namespace):
    document = client.report()
    assert document["totals"]["freed"] == ALL_OF_THE_RELEASE | {"monthlyCost": 42}
    assert [disk["name"] for disk in document["retained"]] == [f"{namespace}.kept"]
    served = metrics(system)
    assert (served["freed_monthly_cost_total"], served["retained_storage_bytes_total"]) == (42, 500 * GIB)


def test_a_release_counts_once_and_its_disk_only_when_the_claim_has_gone(
    system, admin, client, namespace, release, later
):
    terms = {"namespaces": [namespace], "allowKinds": [CLAIM.kind]}
    rules = [
        {"name": "r", "kinds": ["releases.helm.sh"], "after": "1h", "warnFor": "2h", "hooks": "run", **terms},
        {"name": "services", "kinds": ["Service"], "after": "5d", "managed": True, **terms},
    ]
    system.serve(rules=rules, prices=PRICES)
    system.do("object.expire", namespace=namespace, params={"apiVersion": "helm.sh/v3", "kind": "Release"})
    system.do("object.expire", namespace=namespace, params={"kind": "Service"})
    system.rest()

    # The Service has a time of its own, and counts with its release.
    assert client.report()["totals"]["upcoming"] == metrics(system)["upcoming_objects"] == 2
    assert client.report()["totals"]["toFree"]["monthlyCost"] == metrics(system)["upcoming_monthly_cost"] == 42

    system.skip(2 * HOUR + MINUTE)
    finish_the_hook(admin, namespace, release)
    system.skip(MINUTE)
    wait_for(lambda: len(client.report()["deleting"]) == 2 and metrics(system)["deletions_total"], "the uninstall")
    assert client.report()["totals"]["freed"] == ALL_OF_THE_RELEASE | {"storageBytes": 0, "monthlyCost": 34}
    assert metrics(system)["freed_monthly_cost_total"] == 34
    let_claims_go(admin, namespace)
    later(MINUTE)

    assert_the_release_was_freed(system, client, namespace)


def test_a_namespace_counts_what_its_uninstall_has_removed_before_it(system, admin, client, namespace, release):
    rule = {"name": "r", "kinds": ["Namespace"], "namespaces": [namespace], "after": "0s", "uninstall": True}
    system.serve(rules=[rule | {"hooks": "run", "allowKinds": ["Namespace", CLAIM.kind]}], prices=PRICES)

    event = system.send("object.expire", name=namespace, params={"kind": "Namespace"})

    finish_the_hook(admin, namespace, release)
    let_claims_go(admin, namespace)
    let_namespace_go(admin, namespace)
    system.settled(event)
    assert_the_release_was_freed(system, client, namespace)
