"""A node's `additionalInfo` has the columns that `kubectl get` shows."""

import pytest

from deadhead.base.times import DAY, HOUR, format_time
from deadhead.features.kubevela.info import YEAR, additional_info, age
from tests.unit.kubevela.builders import BALANCER, DELETED, ended, having, make, pod, waiting

UP = {"ready": True, "restartCount": 2, "state": {"running": {}}}
SIDECAR = UP | {"name": "side", "started": True}


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (pod("Pending", inits=[ended(exitCode=127)]), ("0/1", "Init:ExitCode:127", 0)),
        (pod("Pending", inits=[ended(exitCode=127, signal=32)]), ("0/1", "Init:Signal:32", 0)),
        (pod("Pending", inits=[waiting()]), ("0/1", "Init:0/1", 0)),
        (pod("Pending", UP, inits=[ended(1, exitCode=0), UP, ended(5, exitCode=1)]), ("0/1", "Init:1/3", 3)),
        (pod("Pending", inits=[waiting("PodInitializing")]), ("0/1", "Init:0/1", 0)),
        (pod("Pending", inits=[waiting("CrashLoopBackOff")]), ("0/1", "Init:CrashLoopBackOff", 0)),
        (pod("Running", metadata=DELETED), ("0/1", "Terminating", 0)),
        (pod("Running", metadata=DELETED, reason="NodeLost"), ("0/1", "Unknown", 0)),
        (pod("Failed", reason="Evicted"), ("0/1", "Evicted", 0)),
        (pod("Running", UP, waiting("A"), waiting("B"), inits=[ended(9, exitCode=0)]), ("1/3", "A", 2)),
        (pod("Failed", ended(signal=9)), ("0/1", "Signal:9", 0)),
        (pod("Running", ended(reason="Completed"), UP), ("1/2", "NotReady", 2)),
        (pod("Running", ended(reason="Completed"), UP, conditions=having("Ready")), ("1/2", "Running", 2)),
        (pod("Running", UP, sidecars=[SIDECAR]), ("2/2", "Running", 4)),
        (pod("Pending", sidecars=[SIDECAR], inits=[waiting()]), ("1/2", "Init:1/2", 2)),
    ],
)
def test_a_pod_shows_its_ready_containers_status_and_restarts(obj, expected):
    ready, status, restarts = expected

    assert additional_info(obj, now=0) == {"Ready": ready, "Status": status, "Restarts": restarts, "Age": "<unknown>"}


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (
            make("Deployment", {"replicas": 1}, readyReplicas=1, updatedReplicas=1, availableReplicas=1),
            {"Ready": "1/1", "Update": 1, "Available": 1, "Age": "<unknown>"},
        ),
        (make("StatefulSet"), {"Ready": "0/1", "Age": "<unknown>"}),
        (make("Service", BALANCER, loadBalancer={"ingress": [{"ip": "a"}, {"ip": "b"}, {}]}), {"EIP": "b"}),
        (make("Service", BALANCER), {"EIP": "pending"}),
        (make("Service", BALANCER, loadBalancer={"ingress": [{"hostname": "h"}]}), {"EIP": "h"}),
        (make("Service"), {}),
        (make("ReplicaSet"), {}),
    ],
)
def test_workloads_show_their_replicas_and_load_balancers_their_address(obj, expected):
    assert additional_info(obj, now=0) == expected


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (-2, "<invalid>"),
        (-1.5, "0s"),
        (0, "0s"),
        (119, "119s"),
        (120, "2m"),
        (125, "2m5s"),
        (605, "10m"),
        (3 * HOUR - 1, "179m"),
        (3 * HOUR + 300, "3h5m"),
        (2 * DAY - 1, "47h"),
        (51 * HOUR, "2d3h"),
        (730 * DAY - 1, "729d"),
        (733 * DAY, "2y3d"),
        (8 * YEAR + DAY, "8y"),
    ],
)
def test_an_age_is_written_as_kubectl_writes_it(seconds, expected):
    created_at = 1000
    obj = {"metadata": {"creationTimestamp": format_time(created_at)}}

    assert age(obj, now=created_at + seconds) == expected
