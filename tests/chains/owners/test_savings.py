"""What `plan` foretells of a deletion's savings, and what the audit log then records."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.sizes import machines_of, requests_of
from tests.chains.owners.billed import CONTAINER, GIB, PRICES, claim, load_balancer, pod, stateful_set

ALLOWED = {"allowKinds": ["Namespace", "PersistentVolumeClaim", "PersistentVolume"]}


def serve(system, namespace, *kinds, after="0s", **rule):
    rule |= {"name": "old", "kinds": list(kinds), "after": after}
    rule |= {"namespaces": [namespace]} if kinds == ("Namespace",) else {"selector": f"case={namespace}"}
    system.serve(rules=[rule], protect=ALLOWED, prices=PRICES)


def planned(system):
    """Return what the plan says that each object frees and retains, by its name."""
    results = system.cli("plan", "-o", "json").json["results"]
    return {result["name"]: (result["freed"], result["retained"]) for result in results}


def recorded(system, kind, count, **address):
    """Run the deletions of one kind, and return what the audit log says that each has freed and retained.

    No controller removes finalizers here, so this waits for the records and not for the objects to go.
    """
    system.send("object.expire", params={"kind": kind}, **address)

    def deletions():
        return [record for record in system.audit() if record.is_the_deletion]

    wait_for(lambda: len(deletions()) >= count, "the deletions")
    return {record.name: (record.freed, record.retained) for record in deletions()}


def foreseen(system, kind, **address):
    """Look at the one object that is not due yet, and return what its record says that it will free and retain."""
    system.do("object.expire", params={"kind": kind}, **address)
    [record] = system.ledger.objects.listed({})
    return record.plan.freed, record.plan.retained


def test_a_claim_frees_storage_only_if_its_disk_is_deleted(system, admin, namespace):
    claim(admin, namespace, "erased", 100, "Delete")
    claim(admin, namespace, "retained", 500, "Retain")
    claim(admin, namespace, "pending", 600)
    serve(system, namespace, "PersistentVolumeClaim")
    still_billed = {f"{namespace}.retained": 500 * GIB}

    assert planned(system) == {
        "erased": ({"storageBytes": 100 * GIB, "monthlyCost": 8.0}, {}),
        "retained": ({}, still_billed),
        "pending": ({}, {}),
    }
    assert recorded(system, "PersistentVolumeClaim", 3) == {
        "erased": ({"storageBytes": 100 * GIB}, {}),
        "retained": ({}, still_billed),
        "pending": ({}, {}),
    }


def test_a_volume_frees_nothing_by_itself_so_no_disk_counts_twice(system, admin, namespace):
    claim(admin, namespace, "erased", 100, "Delete")
    claim(admin, namespace, "retained", 500, "Retain")
    serve(system, namespace, "PersistentVolume")

    assert recorded(system, "PersistentVolume", 2) == {
        f"{namespace}.erased": ({}, {}),
        f"{namespace}.retained": ({}, {f"{namespace}.retained": 500 * GIB}),
    }


@pytest.mark.parametrize("after", ["0s", "3d"])
def test_a_namespace_frees_its_running_pods_load_balancers_and_deleted_disks(system, admin, namespace, after):
    workload = stateful_set(admin, namespace, replicas=3, ready=1)
    for number, phase in enumerate(("Running", "Pending", "Failed")):
        pod(admin, namespace, f"db-{number}", phase, workload)
    load_balancer(admin, namespace, "public")
    load_balancer(admin, namespace, "internal", "ClusterIP")
    claim(admin, namespace, "erased", 100, "Delete")
    claim(admin, namespace, "retained", 500, "Retain")
    claim(admin, namespace, "pending", 600)
    serve(system, namespace, "Namespace", after=after)
    freed = {"storageBytes": 100 * GIB, "cpuMillicores": 500, "memoryBytes": GIB, "loadBalancers": 1}
    retained = {f"{namespace}.retained": 500 * GIB}

    assert planned(system) == {namespace: (freed | {"monthlyCost": 8 + 12.5 + 3.5 + 18}, retained)}
    if after == "0s":
        assert recorded(system, "Namespace", 1, name=namespace) == {namespace: (freed, retained)}
    else:
        assert foreseen(system, "Namespace", name=namespace) == (freed, retained)


def test_a_workload_frees_the_pods_that_were_running_and_not_its_replicas(system, admin, namespace):
    workload = stateful_set(admin, namespace, replicas=3, ready=1)
    for number, phase in enumerate(("Running", "Running", "Pending")):
        pod(admin, namespace, f"db-{number}", phase, workload)
    serve(system, namespace, "StatefulSet")

    assert recorded(system, "StatefulSet", 1) == {"db": ({"cpuMillicores": 1000, "memoryBytes": 2 * GIB}, {})}


def test_a_pod_that_will_be_replaced_frees_nothing(system, admin, namespace):
    pod(admin, namespace, "alone", "Running")
    pod(admin, namespace, "db-0", "Running", stateful_set(admin, namespace, replicas=1, ready=1))
    serve(system, namespace, "Pod", owned=True)

    assert recorded(system, "Pod", 2) == {"alone": ({"cpuMillicores": 500, "memoryBytes": GIB}, {}), "db-0": ({}, {})}


def test_the_record_of_a_waiting_workload_follows_it_down_to_zero(system, admin, namespace):
    workload = stateful_set(admin, namespace, replicas=2, ready=2)
    serve(system, namespace, "StatefulSet", after="3d")

    assert foreseen(system, "StatefulSet") == ({"cpuMillicores": 1000, "memoryBytes": 2 * GIB}, {})
    admin.set_status(workload, {"replicas": 0, "readyReplicas": 0})
    assert foreseen(system, "StatefulSet") == ({}, {})


def test_a_sidecar_counts_and_an_init_container_does_not():
    spec = {"containers": [CONTAINER], "initContainers": [CONTAINER, CONTAINER | {"restartPolicy": "Always"}]}

    assert requests_of({"spec": spec}) == {"cpuMillicores": 1000, "memoryBytes": 2 * GIB}


@pytest.mark.parametrize(
    ("hibernated", "marks", "count"),
    [
        (False, [], 5),
        (True, [], 0),
        (True, ["deadhead.io/hibernated-at"], 5),
        (True, ["deadhead.io/hibernated-at", "deadhead.io/already-hibernated"], 0),
    ],
)
def test_a_shoot_frees_its_machines_unless_its_owner_had_hibernated_it(hibernated, marks, count):
    pools = [{"machine": {"type": "m5.large"}, "minimum": minimum, "maximum": 9} for minimum in (2, 3)]
    shoot = {
        "metadata": {"annotations": dict.fromkeys(marks, "true")},
        "spec": {"provider": {"workers": pools}},
        "status": {"hibernated": hibernated},
    }

    assert machines_of(shoot)["machines/m5.large"] == count
