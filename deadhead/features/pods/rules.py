"""The rules that tell a dead pod from any other. They are pure functions of a pod, the policy and a time.

They follow Gardener's. Unlike there, a pod must have finished, unless it is stuck terminating.
"""

from deadhead.base.text import shorten
from deadhead.base.times import format_duration, format_time, parse_time
from deadhead.kube.objects import POD, Obj, controller, dig, is_removed_at_once, true_condition
from deadhead.safety.scope import Scope
from deadhead.schema.policy import Policy
from deadhead.schema.policy.pods import Pods
from deadhead.schema.results import Verdict

_FINISHED_PHASES = ("Succeeded", "Failed")
_STALE_REASONS = ("Evicted", "NodeAffinity", "NodeLost", "Preempting")
"""A finished pod whose `status.reason` contains one of these was ended by the cluster, and not by its own work."""
_HALF_DELETED_AFTER = 3
"""A pod that the server removes at once, and that is still there after this many seconds, was left half deleted.

Such a deletion takes the API server two writes, and the server may die between them. Nothing else finishes the work.
"""


def scope(policy: Policy) -> Scope:
    """Return the scope of all pods, judged by these rules. The chain, the watcher and `plan` all judge through it.

    The scope adds protection to the rules, so they need not know about keep marks or protected namespaces.
    """
    # Seed care collects pods on its members, even if the policy has no `pods` section.
    stuck_after = (policy.pods or Pods()).stuck_after
    return Scope(policy, "pods.collect", POD, lambda pod, now: judge_pod(pod, stuck_after, now))


def judge_pod(pod: Obj, stuck_after: float, now: float) -> Verdict | None:
    """Return the verdict of the first rule that matches the pod, or None if no rule is about it.

    A pod is stuck if it is still terminating `stuck_after` seconds after the end of its grace period.
    """
    # The API server sets this timestamp to the end of the grace period, and not to the time of the deletion.
    grace_ends = parse_time(pod["metadata"].get("deletionTimestamp"))
    if grace_ends is not None:
        if is_removed_at_once(pod):
            stuck_after = min(stuck_after, _HALF_DELETED_AFTER)
        return _judge_terminating(grace_ends, stuck_after, now)

    # A pod that has not finished may still be running, even with a reason such as NodeLost.
    phase = dig(pod, "status", "phase")
    if phase in _FINISHED_PHASES:
        return _judge_finished(pod, phase)
    return None


def _judge_terminating(grace_ends: float, stuck_after: float, now: float) -> Verdict:
    stuck_at = grace_ends + stuck_after
    if now > stuck_at:
        reason = f"still terminating {format_duration(now - grace_ends)} after its grace period"
        return Verdict(delete=True, rule="pod.stuck", reason=reason, force=True)
    # With `due`, the pod is judged again at that time, even if it does not change.
    reason = f"terminating; stuck after {format_time(stuck_at)}"
    return Verdict(delete=False, rule="pod.terminating", reason=reason, due=stuck_at)


def _judge_finished(pod: Obj, phase: str) -> Verdict | None:
    status_reason = dig(pod, "status", "reason") or ""
    if status_reason.startswith("OutOf") or any(stale in status_reason for stale in _STALE_REASONS):
        return Verdict(delete=True, rule="pod.stale", reason=f"its status reason is {shorten(status_reason, 100)}")

    if true_condition(pod, "DisruptionTarget"):
        return Verdict(delete=True, rule="pod.disrupted", reason=f"{phase} after a disruption")

    reference = controller(pod) or {}
    if reference.get("apiVersion") == "apps/v1" and reference.get("kind") == "ReplicaSet":
        reason = f"{phase}, and ReplicaSet {reference.get('name')} will not use it again"
        return Verdict(delete=True, rule="pod.finished-replica", reason=reason)
    return None
