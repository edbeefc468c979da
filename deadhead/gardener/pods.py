"""Which pods are dead, by Gardener's rules. Unlike there, a disrupted pod must also have finished."""

from deadhead.kube.objects import Obj, condition, controller, dig
from deadhead.outcomes import Verdict
from deadhead.text import shorten
from deadhead.times import format_duration, format_time, parse_time

_STALE_REASONS = ("Evicted", "NodeAffinity", "NodeLost", "Preempting")


def judge_pod(pod: Obj, stuck_after: float, now: float) -> Verdict | None:
    """None for a pod that no rule is about."""
    if (deadline := parse_time(pod["metadata"].get("deletionTimestamp"))) is not None:
        stuck_at = deadline + stuck_after
        if now > stuck_at:
            reason = f"still terminating {format_duration(now - deadline)} after its grace period"
            return Verdict(True, "pod.stuck", reason, force=True)
        return Verdict(False, "pod.terminating", f"terminating; stuck after {format_time(stuck_at)}", stuck_at)

    reason, phase = dig(pod, "status", "reason") or "", dig(pod, "status", "phase")
    if reason.startswith("OutOf") or any(stale in reason for stale in _STALE_REASONS):
        return Verdict(True, "pod.stale", f"its status reason is {shorten(reason, 100)}")
    if phase not in ("Succeeded", "Failed"):
        return None
    if dig(condition(pod, "DisruptionTarget"), "status") == "True":
        return Verdict(True, "pod.disrupted", f"{phase} after a disruption")
    owner = controller(pod) or {}
    if (owner.get("apiVersion"), owner.get("kind")) == ("apps/v1", "ReplicaSet"):
        return Verdict(
            True, "pod.finished-replica", f"{phase}, and ReplicaSet {owner.get('name')} will not use it again"
        )
    return None


def leaving_now(pod: Obj) -> bool:
    """Whether the server removes the pod in the very request that gave it this state."""
    metadata = pod["metadata"]
    return metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
