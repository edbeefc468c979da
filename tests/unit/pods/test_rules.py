import pytest

from deadhead.base.times import format_time
from deadhead.features.pods.rules import judge_pod

NOW = 2_000_000_000
DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]
STALE = ["Evicted", "OutOfCpu", "OutOfMemory", "OutOfDisk", "NodeAffinity", "NodeLost", "Preempting", "WasEvicted"]


def pod(deleted_ago=None, owner=None, **status):
    metadata = {"deletionTimestamp": format_time(NOW - deleted_ago)} if deleted_ago is not None else {}
    if owner:
        metadata["ownerReferences"] = [{"apiVersion": owner[0], "kind": owner[1], "controller": owner[2]}]
    return {"metadata": metadata, "status": status}


@pytest.mark.parametrize(
    ("obj", "rule"),
    [
        *((pod(phase="Failed", reason=reason), "pod.stale") for reason in STALE),
        *((pod(phase=phase, reason=reason), None) for reason in STALE for phase in ("Running", "Pending", "Unknown")),
        *((pod(phase="Failed", reason=reason), None) for reason in ("Foo", None, "evicted", "RanOutOfCpu")),
        (pod(deleted_ago=360), "pod.stuck"),
        (pod(deleted_ago=360, reason="Evicted"), "pod.stuck"),
        (pod(phase="Succeeded", conditions=DISRUPTED), "pod.disrupted"),
        (pod(phase="Running", conditions=DISRUPTED), None),
        (pod(phase="Failed", owner=("apps/v1", "ReplicaSet", True)), "pod.finished-replica"),
        (pod(phase="Running", owner=("apps/v1", "ReplicaSet", True)), None),
        (pod(phase="Failed", owner=("apps/v1", "ReplicaSet", False)), None),
        (pod(phase="Failed", owner=("example.com/v1", "ReplicaSet", True)), None),
        (pod(phase="Failed", owner=("batch/v1", "Job", True)), None),
        (pod(phase="Failed", reason="UnexpectedAdmissionError", owner=("batch/v1", "Job", True)), None),
    ],
)
def test_which_pods_are_dead(obj, rule):
    verdict = judge_pod(obj, 300, NOW)
    assert (verdict and (verdict.delete, verdict.rule, verdict.force)) == (rule and (True, rule, rule == "pod.stuck"))


@pytest.mark.parametrize("ago", [240, 300])
def test_a_pod_that_will_be_stuck_has_a_due_time(ago):
    verdict = judge_pod(pod(deleted_ago=ago), 300, NOW)
    assert (verdict.delete, verdict.due) == (False, NOW - ago + 300)
