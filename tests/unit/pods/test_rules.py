"""Specifies which pods are dead, and by which rule."""

import pytest

from deadhead.base.times import format_time
from deadhead.features.pods.rules import judge_pod

NOW = 2_000_000_000
STUCK_AFTER = 300
DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]
STALE_REASONS = [
    "Evicted",
    "OutOfCpu",
    "OutOfMemory",
    "OutOfDisk",
    "NodeAffinity",
    "NodeLost",
    "Preempting",
    "WasEvicted",  # A reason need only contain the word.
]
REPLICA_SET = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
JOB = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}


def make_pod(grace_ended_ago=None, owner_reference=None, **status):
    metadata = {}
    if grace_ended_ago is not None:
        metadata["deletionTimestamp"] = format_time(NOW - grace_ended_ago)
    if owner_reference:
        metadata["ownerReferences"] = [owner_reference]
    return {"metadata": metadata, "status": status}


@pytest.mark.parametrize(
    ("pod", "rule"),
    [
        *((make_pod(phase="Failed", reason=reason), "pod.stale") for reason in STALE_REASONS),
        (make_pod(phase="Succeeded", conditions=DISRUPTED), "pod.disrupted"),
        (make_pod(phase="Failed", owner_reference=REPLICA_SET), "pod.finished-replica"),
    ],
)
def test_a_finished_pod_that_a_rule_matches_is_deleted_without_force(pod, rule):
    verdict = judge_pod(pod, STUCK_AFTER, NOW)

    assert (verdict.delete, verdict.rule, verdict.force) == (True, rule, False)


@pytest.mark.parametrize("phase", ["Running", "Pending", "Unknown"])
@pytest.mark.parametrize("reason", STALE_REASONS)
def test_a_stale_reason_does_not_count_until_the_pod_has_finished(phase, reason):
    assert judge_pod(make_pod(phase=phase, reason=reason), STUCK_AFTER, NOW) is None


@pytest.mark.parametrize(
    "pod",
    [
        *(make_pod(phase="Failed", reason=reason) for reason in ("Foo", None, "evicted", "RanOutOfCpu")),
        make_pod(phase="Running", conditions=DISRUPTED),
        make_pod(phase="Running", owner_reference=REPLICA_SET),
        make_pod(phase="Failed", owner_reference=REPLICA_SET | {"controller": False}),
        make_pod(phase="Failed", owner_reference=REPLICA_SET | {"apiVersion": "example.com/v1"}),
        make_pod(phase="Failed", owner_reference=JOB),
        make_pod(phase="Failed", reason="UnexpectedAdmissionError", owner_reference=JOB),
    ],
)
def test_a_pod_that_only_resembles_a_dead_one_gets_no_verdict(pod):
    assert judge_pod(pod, STUCK_AFTER, NOW) is None


@pytest.mark.parametrize("status", [{}, {"reason": "Evicted"}])
def test_a_pod_that_is_stuck_terminating_is_forced(status):
    verdict = judge_pod(make_pod(grace_ended_ago=STUCK_AFTER + 60, **status), STUCK_AFTER, NOW)

    assert (verdict.delete, verdict.rule, verdict.force) == (True, "pod.stuck", True)


@pytest.mark.parametrize("grace_ended_ago", [STUCK_AFTER - 60, STUCK_AFTER])
def test_a_terminating_pod_is_due_at_the_time_when_it_will_be_stuck(grace_ended_ago):
    verdict = judge_pod(make_pod(grace_ended_ago=grace_ended_ago), STUCK_AFTER, NOW)

    assert not verdict.delete
    assert verdict.due == NOW - grace_ended_ago + STUCK_AFTER


@pytest.mark.parametrize(
    ("metadata", "grace_ended_ago", "is_deleted"),
    [
        ({"deletionGracePeriodSeconds": 0}, 4, True),
        ({"deletionGracePeriodSeconds": 0}, 1, False),
        ({"deletionGracePeriodSeconds": 30}, 4, False),
        ({"deletionGracePeriodSeconds": 0, "finalizers": ["example.com/hold"]}, 4, False),
    ],
)
def test_only_a_pod_that_the_server_left_half_deleted_is_stuck_within_seconds(metadata, grace_ended_ago, is_deleted):
    pod = make_pod(grace_ended_ago=grace_ended_ago)
    pod["metadata"] |= metadata

    assert judge_pod(pod, STUCK_AFTER, NOW).delete is is_deleted
